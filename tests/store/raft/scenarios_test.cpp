// Stories of whole pools. The cluster checks the safety rules throughout.

#include "tests/store/raft/cluster.hpp"
#include "tests/support/catch.hpp"

namespace grid::store::test {
namespace {

// Leaves `node` running, and so far behind that it needs a snapshot.
void leave_behind(Cluster& cluster, NodeId node) {
    cluster.crash(node);
    cluster.commit(100);
    cluster.run(2s);
    REQUIRE(cluster.stored_keys(cluster.leader(), "Re") <= tiny.kept.entries);
    cluster.start(node);
}

}  // namespace

TEST_CASE("a membership entry in the middle of a batch takes effect at its own index") {
    Cluster cluster(6, 3);
    const Config five{.voters = {a, b, c, d, e}};
    cluster.crash(c);
    cluster.commit(5);
    cluster.change({.voters = {a, b, c, d}});
    cluster.change(five);
    cluster.commit(5);
    cluster.start(c);
    cluster.run_until([&] { return cluster.current(c); });

    // c takes a change that is then truncated. It must fall back to five voters, not to three.
    cluster.split({a, c});
    cluster[a].propose("before the change");
    REQUIRE(cluster[a].change({.voters = five.voters, .learners = {f}}));
    cluster.run_until([&] { return cluster[c].config().contains(f); });
    cluster.run_until([&] { return cluster.leader() != a && cluster.leader() != no_node; });
    cluster.heal();
    cluster.make_leader(c);
    CHECK(cluster[c].config() == five);

    cluster.split({a, c});
    REQUIRE(cluster[c].propose("minority"));
    cluster.run(5s);
    cluster.commit(1);
    cluster.heal();
    cluster.run_until([&] { return cluster.current(c); });
    CHECK_FALSE(cluster.committed("minority"));
}

TEST_CASE("leaders that need several timeouts to begin are not replaced for ever") {
    const int voters = GENERATE(3, 5, 7);
    Cluster cluster(voters, voters);
    cluster.start_time = 2500ms;
    cluster.crash(a);
    cluster.start(a);
    cluster.commit(1);
    cluster.run(10s);
    const NodeId leader = cluster.leader();
    const Term term = cluster[leader].term();
    cluster.run(20s);
    CHECK(cluster[leader].term() == term);

    // The patience does not outlast the slow start, and leaders that really die at once earn none.
    cluster.start_time = 0ms;
    for (int round = 0; round < 8; ++round) {
        const NodeId victim = cluster.leader();
        const Millis crashed_at = cluster.now();
        cluster.crash(victim);
        cluster.await_leader();
        CHECK(cluster.now() - crashed_at < 2s);
        cluster.start(victim);
    }
}

TEST_CASE("a follower that has compacted past the leader's probe does not stall") {
    Cluster cluster(3, 3, tiny);
    // Its replies are lost, so the leader learns nothing of its progress.
    std::optional<raft::Message> early;
    cluster.route = [&](NodeId from, NodeId to, const raft::Message& message) {
        if (to == c && !early) early = message;
        return std::vector(from == c ? 0 : 1, 0ms);
    };
    cluster.commit(30);
    cluster.run(500ms);
    REQUIRE(cluster.stored_keys(c, "Re") <= tiny.kept.entries);

    int rejections = 0;
    cluster.route = [&](NodeId, NodeId, const raft::Message& message) {
        rejections += std::holds_alternative<raft::Rejected>(message) ? 1 : 0;
        return std::vector{0ms};
    };
    cluster[c].receive(a, *early, cluster.now());
    cluster.crash(b);
    cluster.commit(1);
    CHECK(rejections == 0);
    CHECK(cluster.restores(c) == 0);
}

TEST_CASE("reordered and repeated messages never lower the commit index, even during changes") {
    Cluster cluster(5, 3);
    cluster.route = [&](auto&&...) {
        return std::vector{Millis(cluster.random() % 100), Millis(cluster.random() % 1500)};
    };
    for (const Config& config : std::vector<Config>{
             {{a, b, c, d}}, {{a, b, c, d, e}}, {{a, c, d, e}, {b}}, {{a, d, e}}, {{a, b, d, e}}}) {
        cluster.change(config);
        cluster.commit(10);
    }
    cluster.run(3s);
    for (const NodeId node : {a, b, d, e}) CHECK(cluster.current(node));
}

TEST_CASE("a wiped machine is a new member, without its old vote or log") {
    Cluster cluster(3, 3);
    cluster.split({b});
    cluster.commit(5);  // on a and c alone
    cluster.crash(c);
    cluster.start(d);  // c's machine, with a new key

    cluster.split({a});
    cluster.run(10s);
    CHECK(cluster.leader() == no_node);
    CHECK(cluster[d].term() == 0);

    cluster.heal();
    cluster.change({.voters = {a, b}, .learners = {d}});
    cluster.change({.voters = {a, b, d}});
    cluster.crash(a);
    cluster.commit(1);
    cluster.run_until([&] { return cluster.current(b) && cluster.current(d); });
}

TEST_CASE("a slow snapshot that heartbeats overtake is sent once, in chunks") {
    Cluster cluster(3, 3, tiny);
    leave_behind(cluster, c);
    std::multiset<std::string> chunks;
    std::set<Index> snapshots;
    cluster.route = [&](NodeId, NodeId, const raft::Message& message) {
        const auto* chunk = std::get_if<raft::Chunk>(&message);
        if (chunk == nullptr) return std::vector{0ms};
        chunks.insert(chunk->from);
        snapshots.insert(chunk->last.index);
        return std::vector{1500ms};
    };
    const Term term = cluster[a].term();
    cluster.run(2s);
    cluster.commit(20);  // more than is kept, and not in the snapshot
    cluster.run_until([&] { return cluster.current(c); });

    CHECK(cluster.restores(c) == 1);
    CHECK(snapshots.size() == 1);
    CHECK(chunks.size() > 3);
    for (const std::string& from : chunks) CHECK(chunks.count(from) == 1);
    CHECK(cluster[a].term() == term);
    CHECK(cluster.stored_keys(c, "S") == 0);
}

TEST_CASE("a node cut off for 20 s leaves the term and the leader as they were") {
    Cluster cluster(3, 3);
    const Term term = cluster[a].term();
    cluster.split({c});
    cluster.run(20s);
    CHECK(cluster[c].term() == term);
    CHECK(cluster[c].leader() == no_node);
    cluster.heal();
    cluster.run(5s);
    CHECK(cluster.leader() == a);
    CHECK(cluster[a].term() == term);
    CHECK(cluster[c].leader() == a);
}

TEST_CASE("a member removed while away does not disturb the pool, and can be added again") {
    Cluster cluster(4, 4, tiny);
    const Term term = cluster[a].term();
    cluster.crash(d);
    cluster.change({.voters = {a, b, c}});
    cluster.commit(50);
    cluster.start(d);
    REQUIRE(cluster[d].config().voters.contains(d));
    cluster.run(20s);
    CHECK(cluster.leader() == a);
    CHECK(cluster[a].term() == term);

    cluster.change({.voters = {a, b, c, d}});
    cluster.make_leader(d);
    cluster.commit(1);
}

TEST_CASE("a snapshot survives a crash of either end") {
    const NodeId victim = GENERATE(a, c);
    Cluster cluster(3, 3, tiny);
    leave_behind(cluster, c);
    cluster.run_until([&] { return cluster.stored_keys(c, "T") > 4; });
    cluster.crash(victim);
    cluster.start(victim);
    cluster.run_until([&] { return cluster.current(c); });
    CHECK(cluster.restores(c) == 1);
}

TEST_CASE("a new leader takes over within a second and a half") {
    Cluster cluster(3, 3, {}, GENERATE(range<std::uint64_t>(0, 20)));
    cluster.crash(a);
    const Millis crashed_at = cluster.now();
    cluster.commit(1);
    CHECK(cluster.now() - crashed_at < 1500ms);
}

TEST_CASE("a leader is elected and stays although every flush outlasts the timeout") {
    Cluster cluster(3, 3);
    cluster.flush_time = [](NodeId) { return 2s; };
    cluster.crash(a);
    const Term term = cluster[cluster.await_leader()].term();
    for (int round = 0; round < 5; ++round) cluster.commit(1);
    CHECK(cluster[cluster.leader()].term() == term);
}

TEST_CASE("a leader that hears no majority steps down") {
    Cluster cluster(3, 3);
    cluster.route = [](NodeId, NodeId to, const raft::Message&) { return std::vector(to == a ? 0 : 1, 0ms); };
    cluster.run(1500ms);
    CHECK_FALSE(cluster[a].leading());
    CHECK(cluster.await_leader() != a);
}

TEST_CASE("a learner copies the log, and neither counts nor stands") {
    Cluster cluster(4, 2);
    cluster.run(5s);
    CHECK(cluster.stored_keys(c, "") == 0);
    CHECK_FALSE(cluster[a].caught_up(c));
    cluster.change({.voters = {a, b}, .learners = {c, d}});
    cluster.run_until([&] { return cluster[a].caught_up(c) && cluster.current(c); });
    CHECK(cluster[a].best_successor() == b);

    cluster.crash(b);
    cluster.crash(d);
    REQUIRE(cluster[a].propose("only on a learner"));
    cluster.run(700ms);
    CHECK_FALSE(cluster[a].caught_up(d));
    cluster.run(10s);
    CHECK_FALSE(cluster.committed("only on a learner"));
    CHECK(cluster.leader() == no_node);
}

TEST_CASE("a transfer refuses proposals until it succeeds or times out") {
    Cluster cluster(3, 3);
    cluster.crash(c);
    cluster[a].transfer_to(c);
    CHECK_FALSE(cluster[a].propose("refused"));
    cluster.run(1300ms);
    REQUIRE(cluster[a].propose("carried over"));

    cluster[a].transfer_to(b);
    cluster.run(200ms);
    CHECK(cluster.leader() == b);
    CHECK(cluster.committed("carried over"));
}

TEST_CASE("a leader that removes itself hands over without a timeout") {
    Cluster cluster(3, 3);
    cluster.change({.voters = {b, c}});
    cluster.run(200ms);
    CHECK(cluster.leader() != a);
    CHECK(cluster.leader() != no_node);
}

TEST_CASE("a leader whose own removal never got out is elected to finish it") {
    Cluster cluster(2, 2);
    cluster.split({a});
    REQUIRE(cluster[a].change({.voters = {b}}));
    cluster.run(5s);
    cluster.heal();
    cluster.run_until([&] { return cluster.leader() == b; });
    CHECK(cluster[b].config() == Config{.voters = {b}});
}

TEST_CASE("a burst is pipelined, and followers learn of its commit before the next heartbeat") {
    Cluster cluster(3, 3, {.heartbeat = 500ms, .election_timeout = 3s, .message_bytes = 16 * kib});
    const Millis began = cluster.now();
    cluster.commit(2000);
    cluster.run_until([&] { return cluster.current(b) && cluster.current(c); });
    CHECK(cluster.now() - began < 200ms);
}

TEST_CASE("a voter that lost its log helps no stale one to be elected") {
    Cluster cluster(3, 3);
    cluster.make_leader(a);
    cluster.crash(c);
    cluster.commit(3);
    const raft::Position floor = cluster[a].last();
    cluster.damage(b);
    cluster.crash(a);
    cluster.start(c);
    cluster.run(10s);
    CHECK(cluster.leader() == no_node);

    cluster[b].resume(floor, a);
    cluster.run(10s);
    CHECK(cluster.leader() == no_node);

    cluster.start(a);
    cluster.run_until([&] { return cluster.current(b) && cluster.current(c); });
    cluster.crash(a);
    cluster.commit(1);
}

}  // namespace grid::store::test
