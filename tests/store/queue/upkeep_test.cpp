// Quotas, the length of the history, and new epochs.

#include "store/pool/counter.hpp"
#include "store/queue/epoch.hpp"
#include "store/queue/forgetting.hpp"
#include "tests/store/queue/test_state.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::store;
using Catch::Contains;

namespace {

struct State : test::State {
    explicit State(std::uint32_t format = format_level) { apply(Found{"pool", {"first"}, format}); }

    BatchId submit_bytes(Proc count, std::uint64_t bytes, bool delivers) {
        Accept accept = prepare(std::to_string(index), count);
        accept.input_bytes = bytes;
        accept.delivers = delivers;
        apply(accept);
        return accept.last.batch;
    }

    AttemptId run(JobId job, std::uint64_t bytes) {
        const AttemptId attempt = assign(job);
        apply(Finish{attempt, {{.bytes = bytes}}});
        return attempt;
    }

    void deliver(BatchId id) { apply(Delivered{id, queue.batch(id)->announced}); }

    std::vector<BatchId> forgettable() const { return ForgettableBatches().next(table, time, 24h); }

    BatchId recover(BatchId last_known = 0) {
        Roster roster = read_roster(table);
        ++roster.epoch.number;
        return begin_epoch(table, roster, last_known, time);
    }
};

}  // namespace

TEST_CASE("an owner is charged for inputs and results until the results arrive") {
    State state;
    const BatchId id = state.submit_bytes(2, 100, true);
    state.run({id, 0}, 7);
    CHECK(state.queue.usage("ada") == 107);
    state.deliver(id);
    CHECK(state.queue.usage("ada") == 100);
    const AttemptId last = state.run({id, 1}, 9);
    CHECK(state.queue.usage("ada") == 109);

    state.apply(Abandon{id, "its home is gone"});
    CHECK(state.queue.verdict(last, state.time + 1000 * 24h) == Verdict::keep);
    CHECK(state.queue.verdict(submission_pin(id), state.time) == Verdict::keep);
    CHECK(state.queue.verdict({{id, 0}, 1}, state.time) == Verdict::keep_logs);
    CHECK_THROWS_WITH(state.apply(Collect{{"bob"}, id}), Contains("belongs to ada"));
    state.apply(Collect{{"ada"}, id});
    CHECK(state.queue.usage("ada") == 0);
    CHECK(state.queue.verdict(last, state.time) == Verdict::keep_logs);
}

TEST_CASE("the results of an unfinished batch can be taken, unless more have come") {
    State state;
    const BatchId id = state.submit_bytes(3, 100, false);
    state.run({id, 0}, 7);
    state.run({id, 1}, 7);
    CHECK_THROWS_WITH(state.apply(Collect{{"ada"}, id, 1}), Contains("during the fetch"));
    state.apply(Collect{{"ada"}, id, 2});
    CHECK(state.queue.usage("ada") == 100);
    const AttemptId last = state.run({id, 2}, 7);
    CHECK(state.queue.verdict(last, state.time) == Verdict::keep);
    CHECK_FALSE(state.queue.batch(id)->settled());
}

TEST_CASE("an upgraded pool has no quota, and can use the key of a forgotten batch again") {
    State state(1);
    state.apply(state.prepare("k", 1));
    state.apply(RaiseFormat{2});
    CHECK(read_roster(state.table).settings.shown().at("quota") == "none");
    state.run({1, 0}, 0);
    state.deliver(1);
    state.apply(Forget{1});
    CHECK(state.apply(state.prepare("k", 2)) == 2);
}

TEST_CASE("in format 1 nothing is written that the release before would not write") {
    State state(1);
    const BatchId id = state.submit_bytes(1, 100, false);
    state.apply(RaiseFormat{2});
    state.run({id, 0}, 7);
    CHECK(state.queue.usage("ada") == 0);
    state.time += 1000 * 24h;
    CHECK(state.forgettable().empty());  // its results were never fetched
    CHECK_THROWS_WITH(State(1).apply(Configure{{{"quota", "1G"}}}), Contains("needs format 2"));
}

TEST_CASE("a settled batch is forgotten in parts, and leaves only its events") {
    State state;
    const auto rows = [&] {
        return state.rows() - keys_of(state.table, key(StateKey::event)).size() -
               keys_of(state.table, key(StateKey::counter)).size();
    };
    const auto live_and_forget = [&] {
        const BatchId id = state.submit_bytes(4000, 1, true);
        for (Proc proc = 0; proc < 1200; ++proc) state.run({id, proc}, 1);
        state.apply(Act{0, Verb::remove, {"ada"}, {{id}}});
        state.table.erase(key(StateKey::answer, 0));
        state.time += 48h;
        CHECK(state.forgettable().empty());
        CHECK(state.apply(Forget{id}) == 0);
        state.deliver(id);
        CHECK(state.forgettable().empty());
        state.time += 48h;
        CHECK(state.forgettable() == std::vector{id});

        CHECK(state.apply(Forget{id}) == 1);
        CHECK_FALSE(state.queue.batch(id));
        CHECK(state.forgettable() == std::vector{id});
        CHECK(state.apply(Forget{id}) == 0);
        CHECK(state.queue.superseded({{id, 0}, 1}));
        CHECK(state.queue.verdict({{id, 0}, 1}, state.time) == Verdict::release);
        erase_all(state.table, key(StateKey::answer_order));
    };
    live_and_forget();
    const std::size_t after_one = rows();
    live_and_forget();
    CHECK(rows() == after_one);
    CHECK(keys_of(state.table, key(StateKey::history)).empty());
}

TEST_CASE("a new epoch reuses no number") {
    State state;
    const BatchId id = state.submit(2);
    const AttemptId running = state.assign({id, 0}), first = state.assign({id, 1});
    state.apply(Requeue{first});
    const BatchId next = state.recover(70'000);
    CHECK(next == 200'001);
    CHECK(state.submit(1) == next);
    CHECK_THROWS_WITH(state.queue.events(3, 10), Contains("no longer kept"));

    CHECK_FALSE(state.queue.superseded(running));
    CHECK(state.queue.superseded({{id, 1}, 2}));  // which the lost part of the log may have ordered
    const AttemptId second = state.assign({id, 1});
    CHECK(second.number > 1000);
    CHECK(state.queue.attempt(second)->ordinal == 2);
    CHECK(state.queue.attempt_before(second)->number == first.number);

    const AttemptId of_a_rival{{id, 0}, second.number};
    state.finish(running);
    CHECK(state.queue.superseded(of_a_rival));
}

TEST_CASE("a batch that an epoch lacks gets its number back, once") {
    State state;
    const BatchId kept = state.submit(1);
    const std::string kept_key = state.queue.batch(kept)->key;
    state.recover();
    CHECK(state.queue.verdict(submission_pin(5), state.time + 24h) == Verdict::keep);
    CHECK(state.apply(Reclaim{{"ada", kept_key}, kept}) == 0);
    CHECK(state.apply(Reclaim{{"ada", "lost"}, 5}) == 5);
    CHECK(state.apply(Reclaim{{"ada", "lost"}, 5}) == 5);
    CHECK(state.apply(state.prepare("lost", 3)) == 3);
    CHECK(state.apply(Reclaim{{"ada", "lost"}, 5}) == 0);
    CHECK(state.apply(Reclaim{{"bob", "of a rival epoch"}, 5}) > 100'000);
}
