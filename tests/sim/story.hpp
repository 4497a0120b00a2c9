#pragma once

#include "tests/sim/users.hpp"

namespace grid::sim {

inline constexpr Millis for_good = 24h;

// The first machine coordinates.
struct Story {
    explicit Story(const std::vector<Hardware>& hardware, std::uint64_t seed = 1)
        : world(seed), pool(world, hardware) {
        pool.await([this] { return pool.unsettled(); });
    }

    store::BatchId submit(Machine& home, const Submission& submission) {
        pool.call(home, submission.upload());
        return pool.call(home, submission.submit()).cluster;
    }

    api::Wait::Reply wait(Machine& machine, store::BatchId batch) {
        return pool.call(machine, api::Wait{{std::to_string(batch)}, 120});
    }

    void await_start(store::BatchId batch) {
        pool.await([&] {
            return pool.history.count(batch, store::EventKind::started) > 0 ? "" : "nothing has started";
        });
    }

    Delivery delivery(const Submission& submission, store::BatchId batch, Machine& home) {
        return {world, submission, batch, pool.history, home.folders()};
    }

    store::Queue queue() { return store::Queue(pool.coordinator()->node().replica().state()); }

    // Returns the machines that stay up.
    std::vector<Machine*> crash(const std::vector<NodeId>& victims) {
        std::vector<Machine*> survivors;
        for (const auto& machine : pool.machines)
            std::ranges::count(victims, machine->id()) > 0 ? machine->crash()
                                                           : survivors.push_back(machine.get());
        world.run_for(20s);
        return survivors;
    }

    World world;
    Pool pool;
};

}  // namespace grid::sim
