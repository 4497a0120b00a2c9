#include "gossip/membership.hpp"

#include "gossip/lifeguard.hpp"
#include "gossip/neighbours.hpp"
#include "gossip/rotation.hpp"
#include "tests/gossip/simulated_pool.hpp"
#include "tests/support/catch.hpp"

namespace grid::gossip {
namespace {

constexpr int seeds = 3;

std::uint64_t each_seed() {
    const int seed = GENERATE(range(1, seeds + 1));
    UNSCOPED_INFO("seed " << seed);
    return seed;
}

std::size_t idle_bytes_per_node_second(std::size_t size) {
    SimulatedPool pool(size, 1);
    pool.run_for(2s);
    pool.measures = true;
    pool.run_for(5s);
    return pool.bytes_sent / size / 5;
}

}  // namespace

TEST_CASE("a suspicion shortens with confirmations, and lengthens with the pool") {
    struct Row {
        const char* name;
        std::size_t pool_size, confirmations, expected;
        Millis want;
    };
    const auto row = GENERATE(values<Row>({
        {"lone accuser", 5, 0, 2, 9000ms},
        {"half confirmed", 5, 1, 2, 5214ms},
        {"confirmed", 5, 2, 2, 3000ms},
        {"more than confirmed", 5, 2, 1, 3000ms},
        {"nobody to confirm", 2, 0, 0, 3000ms},
        {"a lab", 50, 2, 2, 3699ms},
        {"a campus", 1000, 2, 2, 5000ms},
    }));
    CAPTURE(row.name);
    CHECK(suspicion_timeout(row.pool_size, row.confirmations, row.expected) == row.want);
}

TEST_CASE("retelling grows with the pool, until it has more nodes than neighbours") {
    const auto [size, want] = GENERATE(table<std::size_t, int>({{1, 4}, {5, 8}, {20, 12}, {1000, 12}}));
    CHECK(times_to_tell(size) == want);
}

TEST_CASE("local health stretches time within bounds") {
    LocalHealth health;
    health.improve();
    CHECK(health.stretch(1s) == 1s);
    for (int i = 0; i < 10; ++i) health.worsen();
    CHECK(health.stretch(1s) == 4s);
    health.improve();
    CHECK(health.stretch(1s) == 3s);
}

TEST_CASE("a rotation deals each node once a round, though one leaves") {
    Random random(each_seed());
    Rotation rotation;
    for (std::uint64_t i = 1; i <= 10; ++i) rotation.add(NodeId{i});
    const std::vector<NodeId> first = rotation.deal(4, random);
    rotation.remove(first[1]);
    std::set<NodeId> dealt(first.begin(), first.end());
    for (const NodeId node : rotation.deal(6, random)) dealt.insert(node);
    CHECK(dealt.size() == 10);
    CHECK(rotation.deal(100, random).size() == 9);
}

TEST_CASE("everyone soon shows a dead node as down") {
    const auto [size, limit] = GENERATE(table<std::size_t, Millis>({{2, 5s}, {5, 7s}, {50, 10s}}));
    CAPTURE(size);
    SimulatedPool pool(size, each_seed());
    REQUIRE(pool.all_see_all_alive());
    pool.kill(1);
    CHECK(pool.within(limit, [&] { return pool.all_see(1, Liveness::down); }));
    CHECK_FALSE(pool[0].find(pool.id(1))->left);
    CHECK(pool.false_deaths == 0);
}

TEST_CASE("the last survivor sees all the others go down") {
    SimulatedPool pool(5, each_seed());
    for (std::size_t i = 1; i < 5; ++i) pool.kill(i);
    pool.run_for(20s);
    for (std::size_t i = 1; i < 5; ++i) CHECK(pool.all_see(i, Liveness::down));
}

TEST_CASE("nobody dies of lost messages") {
    const std::size_t size = GENERATE(2, 5, 50);
    CAPTURE(size);
    SimulatedPool pool(size, each_seed());
    pool.loss_percent = 10;
    pool.run_for(Millis(50min) / size);
    CHECK(pool.false_deaths == 0);
}

TEST_CASE("a link cut between two nodes is bridged by the others") {
    SimulatedPool pool(5, each_seed());
    pool.cut = {{0, 1}, {1, 0}};
    CHECK_FALSE(pool.within(20s, [&] { return !pool.all_see_all_alive(); }));
}

TEST_CASE("short stalls kill nobody") {
    SimulatedPool pool(5, each_seed());
    for (int i = 0; i < 20; ++i) {
        pool.nodes[0].stalled_until = pool.now() + 3s;
        pool.run_for(3200ms);
    }
    CHECK(pool.false_deaths == 0);
}

TEST_CASE("a node that wakes from a long stall blames nobody, and is welcomed back") {
    SimulatedPool pool(5, each_seed());
    pool.nodes[0].side = 1;  // so that it falls asleep with a suspect, and probes unanswered
    pool.run_for(2s);
    pool.nodes[0].stalled_until = pool.now() + 1min;
    pool.nodes[0].side = 0;
    pool.run_for(1min);
    REQUIRE(pool[1].find(pool.id(0))->liveness == Liveness::down);
    pool.false_deaths = 0;
    CHECK(pool.within(5s, [&] { return pool.all_see_all_alive(); }));
    CHECK(pool.false_deaths == 0);
}

TEST_CASE("a restarted node refutes its death, and all adverts are known at once") {
    SimulatedPool pool(5, each_seed());
    pool.kill(2);
    pool.run_for(GENERATE(as<Millis>{}, 0s, 2s, 15s));
    pool.start(2, "second");
    CHECK(pool.within(300ms, [&] { return pool.all_see(2, Liveness::alive, "second"); }));
    for (const std::size_t other : {0, 1, 3, 4}) CHECK(pool.all_see(other, Liveness::alive));
}

TEST_CASE("a node whose count of starts was lost still comes back") {
    SimulatedPool pool(5, each_seed());
    pool.start(2, "second");
    pool.run_for(1s);
    pool.nodes[2].starts = 0;
    pool.start(2, "third");
    CHECK(pool.within(1s, [&] { return pool.all_see(2, Liveness::alive, "third"); }));
}

TEST_CASE("a newcomer is known as soon as the roster reaches each node") {
    SimulatedPool pool(4, each_seed());
    pool.nodes.emplace_back();
    pool.roster.push_back(pool.id(4));
    pool.start(4, "first");
    for (std::size_t i = 0; i < 4; ++i) {
        pool.run_for(500ms);
        CHECK(pool[i].find(pool.id(4)) == nullptr);
        pool[i].set_roster(pool.roster, pool.now());
    }
    CHECK(pool.within(200ms, [&] { return pool.all_see_all_alive(); }));
    CHECK(pool.false_deaths == 0);
}

TEST_CASE("a peer never heard from is suspect, then down, and gone once it is off the roster") {
    SimulatedPool pool(1, 1);
    pool.nodes.emplace_back();
    pool[0].set_roster({pool.id(0), pool.id(1)}, pool.now());
    CHECK(pool[0].find(pool.id(1))->liveness == Liveness::suspect);
    CHECK(pool.within(6s, [&] { return pool.all_see(1, Liveness::down, ""); }));
    pool[0].set_roster({}, pool.now());
    CHECK(pool[0].find(pool.id(1)) == nullptr);
    CHECK(pool[0].find(pool.id(0))->liveness == Liveness::alive);
}

TEST_CASE("a node can be removed in the middle of being probed or suspected") {
    SimulatedPool pool(5, each_seed());
    pool.kill(4);
    pool.run_for(GENERATE(as<Millis>{}, 500ms, 1s, 2500ms));
    pool.roster.pop_back();
    for (std::size_t i = 0; i < 4; ++i) {
        pool[i].set_roster(pool.roster, pool.now());
        pool.run_for(100ms);
    }
    pool.run_for(10s);
    CHECK(pool.all_see_all_alive());
    CHECK(pool[0].find(pool.id(4)) == nullptr);
}

TEST_CASE("a goodbye shows at once, even to a peer that missed it") {
    SimulatedPool pool(5, each_seed());
    pool.cut = {{3, 0}};
    pool[3].leave();
    CHECK(pool.within(200ms, [&] { return pool.all_see(3, Liveness::down); }));
    CHECK(pool[0].find(pool.id(3))->left);
    pool.start(3, "first");
    CHECK(pool.within(500ms, [&] { return pool.all_see(3, Liveness::alive); }));
    CHECK_FALSE(pool[0].find(pool.id(3))->left);
}

TEST_CASE("a new advert and a new hint cross a large pool without waiting for probes") {
    SimulatedPool pool(50, each_seed());
    pool[7].set_advert("busy");
    CHECK(pool.within(500ms, [&] { return pool.all_see(7, Liveness::alive, "busy"); }));
    pool.run_for(2s);
    const Hint hint{2, pool.id(9), 1};
    pool[9].set_hint(hint);
    CHECK(pool.within(500ms, [&] {
        return std::ranges::all_of(pool.nodes, [&](const auto& node) { return node.hint == hint; });
    }));
}

TEST_CASE("neighbours are few and mutual, and a newcomer changes hardly any") {
    const auto of = [](std::uint64_t self, std::uint64_t size) {
        std::vector<NodeId> others;
        for (std::uint64_t id = 1; id <= size; ++id) {
            if (id != self) others.push_back(NodeId{id});
        }
        return neighbours_of(NodeId{self}, others);
    };
    CHECK(of(1, 25).size() == 24);
    int changed = 0;
    for (std::uint64_t self = 1; self <= 100; ++self) {
        const std::set<NodeId> chosen = of(self, 100);
        CHECK((chosen.size() >= 8 && chosen.size() <= 16));
        CHECK(of(static_cast<std::uint64_t>(*chosen.begin()), 100).contains(NodeId{self}));
        changed += chosen == of(self, 101) ? 0 : 1;
    }
    CHECK(changed <= 16);
}

TEST_CASE("a large pool welcomes a newcomer that its roster reaches bit by bit") {
    SimulatedPool pool(80, each_seed());
    pool.nodes.emplace_back();
    pool.roster.push_back(pool.id(80));
    pool.start(80, "first");
    for (std::size_t i = 0; i < 80; ++i) {
        pool.run_for(10ms);
        pool[i].set_roster(pool.roster, pool.now());
    }
    CHECK(pool.within(2s, [&] { return pool.all_see_all_alive(); }));
    pool.run_for(6s);
    CHECK(pool.false_deaths == 0);
}

TEST_CASE("a large pool that is split in two finds out, and heals") {
    SimulatedPool pool(60, each_seed());
    const std::size_t cut_off = GENERATE(5, 20);
    for (std::size_t i = 0; i < cut_off; ++i) pool.nodes[i].side = 1;
    const auto rest_know = [&] {
        return std::ranges::all_of(pool.nodes, [&](const auto& node) {
            return node.side == 0 || pool[59].find(pool.id(node.index))->liveness == Liveness::down;
        });
    };
    CHECK(pool.within(20s, rest_know));
    pool.run_for(1min);
    for (auto& node : pool.nodes) node.side = 0;
    CHECK(pool.within(10s, [&] { return pool.all_see_all_alive(); }));
}

TEST_CASE("anti-entropy brings news that a node missed") {
    SimulatedPool pool(20, each_seed());
    for (std::size_t i = 0; i < 20; ++i) pool.cut.insert({i, 0});
    pool[7].set_advert("busy");
    pool.run_for(800ms);
    pool.cut = {{7, 0}};
    CHECK(pool.within(3s, [&] { return pool.all_see(7, Liveness::alive, "busy"); }));
}

TEST_CASE("a partition heals without killing anyone") {
    SimulatedPool pool(20, each_seed());
    for (std::size_t i = 0; i < 8; ++i) pool.nodes[i].side = 1;
    pool.run_for(1min);
    REQUIRE(pool[0].find(pool.id(19))->liveness == Liveness::down);
    REQUIRE(pool[19].find(pool.id(0))->liveness == Liveness::down);
    for (auto& node : pool.nodes) node.side = 0;
    pool.false_deaths = 0;
    CHECK(pool.within(5s, [&] { return pool.all_see_all_alive(); }));
    pool.run_for(10s);
    CHECK(pool.false_deaths == 0);
}

TEST_CASE("messages stay bounded with the largest adverts") {
    SimulatedPool pool(12, 1);
    const Bytes large(max_advert_bytes, 'x');
    pool.measures = true;
    for (std::size_t i = 0; i < 12; ++i) pool[i].set_advert(large);
    pool.run_for(1s);
    pool.start(0, large);
    CHECK(pool.within(1s, [&] { return pool.all_see_all_alive(large); }));
    CHECK(pool.largest_message <= max_gossip_bytes);
    CHECK_THROWS_WITH(pool[0].set_advert(large + "x"), Catch::Contains("advert"));
}

TEST_CASE("idle traffic is small, and flat in the size of the pool") {
    const std::size_t few = idle_bytes_per_node_second(5);
    CHECK(few < 300);
    CHECK(idle_bytes_per_node_second(100) <= few * 11 / 10);
}

}  // namespace grid::gossip
