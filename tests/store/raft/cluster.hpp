#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>

#include "store/replica.hpp"
#include "tests/sim/memory_database.hpp"

namespace grid::store::test {

inline constexpr NodeId a{1}, b{2}, c{3}, d{4}, e{5}, f{6};

// Compacts at once, and moves state a few keys at a time.
inline constexpr raft::Options tiny{.message_bytes = 64, .cached = {4, mib}, .kept = {4, mib}};

using Rows = std::map<std::string, std::string>;
Rows rows_of(const Table& table, std::string_view prefix = {});

// Replicas on simulated disks and a simulated network. At every step it fails the test unless there is one
// leader per term and one history, of which each new leader and each node's state hold all that they should.
class Cluster {
public:
    // When the copies of a message arrive: none if it is lost.
    using Route = std::function<std::vector<Millis>(NodeId from, NodeId to, const raft::Message&)>;

    // `a` founds the pool, which grows to `voters` of the `nodes`.
    Cluster(int nodes, int voters, raft::Options options = {}, std::uint64_t seed = 1);
    ~Cluster();

    Route route = [](auto&&...) { return std::vector{0ms}; };
    std::function<Millis(NodeId)> flush_time = [](NodeId) { return 0ms; };
    Millis start_time{};  // for which each new leader stands still
    std::mt19937_64 random;

    Replica& operator[](NodeId node);
    bool up(NodeId node) const;
    int restores(NodeId node) const;
    std::size_t stored_keys(NodeId node, std::string_view prefix) const;
    Millis now() const { return now_; }
    // The running node that is leading() in the highest term.
    NodeId leader();
    bool committed(std::string_view entry) const;
    // The node has applied the whole history.
    bool current(NodeId node);

    void start(NodeId node);
    void crash(NodeId node);
    // It restarts with its id, but without its log.
    void damage(NodeId node);
    // Cuts `side` off from the rest, in place of any earlier cut.
    void split(std::set<NodeId> side) { side_ = std::move(side); }
    void heal() { side_.clear(); }

    void run(Millis duration);
    // These fail the test if a simulated minute is not enough.
    void run_until(const std::function<bool()>& done);
    NodeId await_leader();
    void commit(int entries);
    void change(const Config& config);
    void make_leader(NodeId node);

private:
    struct Node;
    struct Packet {
        NodeId from;
        NodeId to;
        std::string bytes;
    };
    struct Applied {
        std::string entry;
        Term term;  // of the first node to apply it
    };

    void step();
    void post(NodeId from, NodeId to, const raft::Message& message);
    void record(Node& node, Index index, std::string_view entry);
    void check_state(Node& node) const;
    void check_complete(Node& leader) const;

    raft::Options options_;
    Millis now_{};
    std::map<NodeId, std::unique_ptr<Node>> nodes_;
    std::multimap<Millis, Packet> network_;
    std::set<NodeId> side_;
    std::map<Term, NodeId> leaders_;
    std::map<Index, Applied> history_;
    int proposals_ = 0;
};

}  // namespace grid::store::test
