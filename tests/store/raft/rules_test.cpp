// One replica, one message at a time. The test plays its peers and its disk.

#include "base/error.hpp"
#include "tests/store/raft/cluster.hpp"
#include "tests/support/catch.hpp"

namespace grid::store::test {
namespace {

using namespace raft;

Entry command(Term term) { return {term, Bytes("command")}; }

// Node `a`, a follower of `b` in term 1. Its log is one committed entry, which makes a, b and c voters.
struct Subject : Host {
    explicit Subject(Options chosen = {}) : options(chosen) {
        restart();
        hear(b, Append{1, {}, {{1, Config{.voters = {a, b, c}}}}, 1});
        settle();
    }

    void send(NodeId to, Message message) override { sent.push_back({to, std::move(message)}); }
    void apply(Index, std::string_view) override {}
    void apply_config(Index, const Config&) override {}
    void restored() override {}
    void leading_changed(bool) override {}

    void restart() {
        database.crash_keeping(0);
        replica.emplace(a, database, *this, 1, now, options);
    }
    void turn() {
        replica->end_turn(now);
        database.end_turn();
    }
    void hear(NodeId from, const Message& message) {
        sent.clear();
        replica->receive(from, message, now);
        turn();
    }
    void flush_once() {
        database.complete_flush();
        turn();
    }
    void settle() {
        while (database.flushing()) flush_once();
    }
    void wait(Millis duration) {
        for (const Millis end = now + duration; now < end; turn()) replica->tick(now += 50ms);
    }
    void win_election() {
        wait(2 * options.election_timeout);
        hear(c, PreVote{replica->term()});
        settle();
        hear(c, Vote{replica->term()});
        settle();
        REQUIRE(replica->leader() == a);
    }
    template <class T>
    std::vector<T> said(NodeId listener) const {
        std::vector<T> found;
        for (const auto& [to, message] : sent) {
            if (to == listener && std::holds_alternative<T>(message)) found.push_back(std::get<T>(message));
        }
        return found;
    }

    Options options;
    Millis now{};
    sim::MemoryDatabase database;
    std::optional<Replica> replica;
    std::vector<Envelope> sent;
};

}  // namespace

TEST_CASE("a vote goes only to a log that is at least as up to date") {
    struct Row {
        const char* name;
        Position last;
        std::size_t votes;
    };
    const auto row = GENERATE(values<Row>({{"the same", {2, 3}, 1},
                                           {"longer", {2, 4}, 1},
                                           {"shorter", {2, 2}, 0},
                                           {"shorter, of a later term", {3, 2}, 1},
                                           {"longer, of an earlier term", {1, 9}, 0}}));
    CAPTURE(row.name);
    Subject node;
    node.hear(b, Append{2, {1, 1}, {command(2), command(2)}});
    node.settle();
    node.restart();

    node.hear(c, PreVoteRequest{3, row.last});
    node.settle();
    CHECK(node.said<PreVote>(c).size() == row.votes);
    node.hear(c, VoteRequest{4, row.last});
    node.settle();
    CHECK(node.said<Vote>(c).size() == row.votes);
}

TEST_CASE("a vote is flushed before it is sent, and is the only one of its term") {
    Subject node;
    node.hear(c, VoteRequest{2, {1, 1}, true});
    CHECK(node.sent.empty());
    node.settle();
    CHECK(node.said<Vote>(c).size() == 1);

    node.restart();
    node.hear(b, VoteRequest{2, {1, 1}, true});
    node.settle();
    CHECK(node.sent.empty());
}

TEST_CASE("a follower with a working leader ignores candidates") {
    Subject node;
    node.hear(c, PreVoteRequest{5, {5, 5}});
    CHECK(node.sent.empty());
    node.hear(c, VoteRequest{6, {5, 5}});
    CHECK(node.replica->term() == 1);
    CHECK(node.replica->leader() == b);
}

TEST_CASE("a stall of the process is not taken for the leader's silence") {
    Subject node;
    node.now += 30s;
    node.wait(50ms);
    CHECK(node.replica->leader() == b);
}

TEST_CASE("figure 8: copies of an earlier term's entry do not commit it") {
    Subject node;
    node.hear(b, Append{1, {1, 1}, {command(1)}, 1});
    node.win_election();

    node.hear(c, Accepted{2, 2, 2});
    CHECK(node.replica->applied() == 1);
    CHECK_FALSE(node.replica->leading());
    node.hear(c, Accepted{2, 3, 3});
    CHECK(node.replica->applied() == 3);
    CHECK(node.replica->leading());
}

TEST_CASE("membership changes singly, and only after an entry of the leader's own term") {
    Subject node;
    node.win_election();
    const Config four{.voters = {a, b, c, d}};
    CHECK_FALSE(node.replica->change(four));
    node.hear(c, Accepted{2, 2, 2});

    const Config wrong = GENERATE(Config{{a, b, d}}, Config{{a, b, c, d, e}}, Config{{a, b, c}, {c}});
    CHECK_THROWS_AS(node.replica->change(wrong), Error);
    CHECK(node.replica->change(four));
    CHECK(node.replica->changing());
    CHECK_FALSE(node.replica->change({.voters = {a, b, c, d, e}}));
}

TEST_CASE("a flush reported after its entries were truncated does not count") {
    Subject node;
    node.replica->receive(b, Append{1, {1, 1}, {command(1), command(1)}}, node.now);
    node.hear(c, Append{2, {1, 1}});  // a flush of those two entries and of the new term begins
    node.hear(c, Append{2, {1, 1}, {command(2), command(2)}});

    node.flush_once();
    REQUIRE(node.said<Accepted>(c).size() == 1);
    CHECK(node.said<Accepted>(c).back().matched == 3);
    CHECK(node.said<Accepted>(c).back().flushed == 1);
    node.flush_once();
    CHECK(node.said<Accepted>(c).back().flushed == 3);
}

TEST_CASE("a leader sends before its own flush, and counts only flushed copies") {
    Subject node;
    node.win_election();
    node.hear(c, Accepted{2, 2, 2});
    node.sent.clear();
    node.replica->propose("one");
    node.replica->propose("two");
    node.turn();
    REQUIRE(node.said<Append>(c).size() == 1);
    CHECK(node.said<Append>(c)[0].entries.size() == 2);

    node.hear(b, Accepted{2, 4, 2});
    node.hear(c, Accepted{2, 4, 4});
    CHECK(node.replica->applied() == 2);
    node.flush_once();
    CHECK(node.replica->applied() == 4);
}

TEST_CASE("what is in flight to a follower is bounded") {
    const Amount limit = GENERATE(Amount{5, mib}, Amount{1000, 5 * kib});
    Subject node({.in_flight = limit});
    node.win_election();
    node.hear(c, Accepted{2, 2, 2});
    for (int i = 0; i < 20; ++i) node.replica->propose(std::string(kib, 'x'));
    node.wait(300ms);
    std::size_t entries = 0;
    for (const Append& append : node.said<Append>(c)) entries += append.entries.size();
    CHECK(entries == 5);
    CHECK_THROWS_AS(node.replica->propose(std::string(mib + 1, 'x')), Error);
}

TEST_CASE("a follower commits no further than the leader has checked its log") {
    Subject node;
    node.hear(b, Append{1, {1, 1}, {command(1), command(1)}, 1});
    node.hear(c, Append{2, {1, 2}, {}, 3});
    CHECK(node.replica->applied() == 2);
}

TEST_CASE("absurd messages change nothing") {
    constexpr std::uint64_t huge = ~std::uint64_t{0};
    const std::vector<Message> absurd{
        Append{huge},
        Append{2, {2, huge}, {command(2)}},
        Append{2, {1, 1}, {command(3)}},
        Append{2, {1, 1}, {command(2), command(1)}},
        Append{2, {1, 1}, {{2, Config{}}}},
        Append{2, {1, 1}, {{2, Bytes(mib + 1, 'x')}}},
        Append{2, {}, {command(2)}, huge},
        Accepted{2, huge, huge},
        Accepted{2, 1, 2},
        Rejected{2, huge, 7},
        Rejected{2, 0, huge},
        Chunk{2, {2, huge}, Config{{b}}},
        Chunk{2, {2, 9}, Config{}},
        ChunkWanted{2, huge, "key"},
        Vote{2},
        PreVote{2},
        Outdated{huge},
    };
    Subject node;
    if (GENERATE(true, false)) {
        node.win_election();
    } else {
        node.hear(c, Append{2, {1, 1}});
        node.settle();
    }
    const Rows before = rows_of(node.database);
    for (const Message& message : absurd) {
        for (const NodeId from : {no_node, a, b, c, f}) node.hear(from, message);
    }
    node.wait(200ms);
    CHECK(rows_of(node.database) == before);
}

}  // namespace grid::store::test
