#include <algorithm>

#include "tests/store/raft/cluster.hpp"
#include "tests/support/catch.hpp"

namespace grid::store::test {
namespace {

constexpr int node_count = 6;

// Small limits, so that a short run meets every one of them.
raft::Options options_for(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    return {.message_bytes = random() % 2 == 0 ? 1 : 30 + random() % 200,
            .in_flight = {1 + random() % 16, 64 + random() % 1024},
            .cached = {random() % 8, mib},
            .kept = {random() % 3 == 0 ? 1000 : random() % 8, 100 + random() % 10'000},
            .chunk_timeout = 300ms};
}

// Everything goes wrong at random; then nothing does, and the pool must recover.
class Storm {
public:
    explicit Storm(std::uint64_t seed)
        : cluster_(node_count, 1 + static_cast<int>(seed % 5), options_for(seed), seed),
          coup_risk_(seed % 3 * 100) {}

    void rage(Millis duration) {
        spoil_network_and_disks();
        for (const Millis end = cluster_.now() + duration; cluster_.now() < end;) {
            for (int number = 1; number <= node_count; ++number) {
                const auto node = NodeId(number);
                if (cluster_.up(node) && cluster_[node].leader() == node) lead(node);
            }
            strike();
            cluster_.run(50ms);
        }
    }

    void recover() {
        cluster_.route = [](auto&&...) { return std::vector{0ms}; };
        cluster_.flush_time = [](NodeId) { return 0ms; };
        cluster_.heal();
        for (int number = 1; number <= node_count; ++number) {
            if (!cluster_.up(NodeId(number))) cluster_.start(NodeId(number));
        }
        cluster_.commit(3);
        cluster_.run_until([&] { return members_current(); });
    }

private:
    bool chance(std::uint64_t per_thousand) { return cluster_.random() % 1000 < per_thousand; }
    Millis up_to(Millis most) { return Millis(cluster_.random() % (most.count() + 1)); }
    NodeId any_node() { return NodeId(1 + cluster_.random() % node_count); }

    void spoil_network_and_disks() {
        const std::uint64_t loss = chance(500) ? 10 : 150;
        const Millis usual_delay = chance(500) ? 10ms : 80ms;
        cluster_.route = [this, loss, usual_delay](NodeId from, NodeId, const raft::Message&) {
            std::vector<Millis> copies(chance(loss) || from == mute_ ? 0 : chance(50) ? 2 : 1);
            for (Millis& delay : copies) delay = up_to(chance(20) ? 3s : usual_delay);
            return copies;
        };
        const Millis usual_flush = chance(500) ? 10ms : 150ms;
        cluster_.flush_time = [this, usual_flush](NodeId) { return up_to(chance(20) ? 2s : usual_flush); };
    }

    // Deposed leaders that do not know it yet get their share of this.
    void lead(NodeId node) {
        Replica& leader = cluster_[node];
        while (chance(400)) leader.propose("storm " + std::to_string(++proposals_));
        if (chance(60)) leader.change(altered(leader.config()));
        if (chance(30)) leader.transfer_to(any_node());
        // Short reigns leave logs that disagree in the most ways.
        const std::uint64_t risk = leader.leading() ? 15 : coup_risk_;
        if (chance(risk)) cluster_.split({node, chance(500) ? node : any_node()});
        if (chance(risk)) cluster_.crash(node);
    }

    Config altered(Config config) {
        const NodeId node = any_node();
        if (config.voters == std::set{node}) return config;
        const bool voted = config.voters.erase(node) > 0;
        config.learners.erase(node);
        if (chance(voted ? 0 : 600)) {
            config.voters.insert(node);
        } else if (chance(500)) {
            config.learners.insert(node);
        }
        return config;
    }

    void strike() {
        const NodeId node = any_node();
        if (!cluster_.up(node)) {
            if (chance(500)) cluster_.start(node);
        } else if (chance(60)) {
            cluster_.crash(node);
            if (chance(500)) cluster_.start(node);
        }
        if (chance(4)) cut_power();
        if (chance(10)) cluster_.split({any_node(), any_node(), any_node()});
        if (chance(25)) cluster_.heal();
        if (chance(20)) mute_ = chance(300) ? any_node() : no_node;
    }

    void cut_power() {
        for (int number = 1; number <= node_count; ++number) {
            cluster_.crash(NodeId(number));
            cluster_.start(NodeId(number));
        }
    }

    bool members_current() {
        if (cluster_.leader() == no_node) return false;
        const Config config = cluster_[cluster_.leader()].config();
        const auto current = [&](NodeId node) { return cluster_.current(node); };
        return std::ranges::all_of(config.voters, current) && std::ranges::all_of(config.learners, current);
    }

    Cluster cluster_;
    std::uint64_t coup_risk_;  // per thousand, for a leader that has committed nothing yet
    NodeId mute_ = no_node;    // hears, and is not heard
    int proposals_ = 0;
};

void weather(std::uint64_t first_seed, std::uint64_t seeds) {
    for (std::uint64_t seed = first_seed; seed < first_seed + seeds; ++seed) {
        CAPTURE(seed);
        Storm storm(seed);
        storm.rage(60s);
        REQUIRE_NOTHROW(storm.recover());
    }
}

}  // namespace

TEST_CASE("replicas stay safe through random faults, and recover after them") { weather(0, 30); }

TEST_CASE("replicas weather thousands of seeds", "[.long]") { weather(30, 3000); }

}  // namespace grid::store::test
