#pragma once

#include "tests/sim/history.hpp"
#include "tests/sim/network.hpp"

namespace grid::sim {

// Machines on a network. The first founds the pool; each of the others joins it when it is first started.
class Pool {
public:
    // One machine for each number of cores. Returns with the first `at_once` in the pool.
    Pool(World& world, const std::vector<std::int64_t>& cpus, std::size_t at_once = SIZE_MAX);
    ~Pool();

    Machine& operator[](std::size_t index) { return *machines.at(index); }
    Machine& any() { return (*this)[world.below(machines.size())]; }
    Machine& machine(NodeId id);
    // Null if none leads.
    Machine* coordinator();
    // Empty once every machine is up and known to be, and the voters are as many as they should be.
    std::string unsettled();

    // Runs the world until `pending` has nothing to say. Throws what it says after `limit`.
    void await(const std::function<std::string()>& pending, Millis limit = 5min);

    // Runs the world until the answer comes. Throws Error.
    template <class Request>
    typename Request::Reply call(Machine& machine, const Request& request) {
        const auto reply = std::make_shared<std::optional<Result<typename Request::Reply>>>();
        machine.ask(request, [reply](auto result) { *reply = std::move(result); });
        await([&] { return *reply ? "" : fmt::format("no answer to {}", Request::op); });
        return ***reply;
    }

    World& world;
    Network network;
    History history;
    std::vector<std::unique_ptr<Machine>> machines;

private:
    void carry(NodeId from, NodeId to, std::string message);
    void ask_to_join(Machine& newcomer);

    gossip::Token token_;
};

}  // namespace grid::sim
