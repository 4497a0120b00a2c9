#include <random>

#include "store/queue/queue_writer.hpp"
#include "tests/store/queue/test_state.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::store;
using Catch::Contains;

TEST_CASE("a key gives one batch, however often it is submitted") {
    test::State state;
    const Accept first = state.prepare("k", 3);
    CHECK(state.apply(first) == 3);
    CHECK(state.apply(state.prepare("k", 3)) == 3);
    CHECK(state.queue.events(0, 10).size() == 1);

    CHECK_THROWS_WITH(state.apply(state.prepare("k", 4)), Contains("different content"));
    CHECK(state.prepare("k", 3, "bob").last.batch != first.last.batch);
}

TEST_CASE("a staged batch does not exist until its last part is accepted") {
    test::State state;
    Accept accept = state.prepare("k", 3);
    const Stage whole = accept.last;
    state.apply(Stage{whole.batch, whole.digest, 0, whole.data.substr(0, 5)});
    CHECK_FALSE(state.queue.batch(whole.batch));
    accept.last = {whole.batch, whole.digest, 1, whole.data.substr(5)};
    CHECK(state.apply(accept) == 3);
}

TEST_CASE("a reservation that is never used expires, and releases its holds") {
    test::State state;
    const Accept late = state.prepare("k", 1);
    CHECK(state.queue.verdict(submission_pin(1), state.time) == Verdict::keep);
    CHECK(state.queue.verdict(submission_pin(2), state.time) == Verdict::keep);  // this replica may be stale
    state.time += QueueWriter::reserved_for;
    state.submit(1);
    CHECK(state.queue.verdict(submission_pin(1), state.time) == Verdict::release);
    CHECK_THROWS_WITH(state.apply(late), Contains("was not used"));
}

TEST_CASE("only the current attempt's result is committed, once") {
    test::State state;
    const JobId job{state.submit(1), 0};
    const AttemptId lost = state.assign(job);
    CHECK(state.assign(job).number == 0);
    state.apply(Requeue{lost, "silent"});
    const AttemptId current = state.assign(job);

    CHECK(state.finish(lost, 1) == 0);
    CHECK(state.queue.superseded(lost));
    CHECK_FALSE(state.queue.superseded(current));
    CHECK_FALSE(state.queue.superseded({job, 3}));
    CHECK(state.finish(current, 2) == 1);
    CHECK(state.finish(current, 3) == 0);
    CHECK(state.queue.latest(job)->outcomes.front().exit_code == 2);
    CHECK(state.queue.batch(job.batch)->failed == 1);
}

TEST_CASE("an attempt that was returned unstarted is not one that users count") {
    test::State state;
    const JobId job{state.submit(1), 0};
    state.apply(Requeue{state.assign(job), "no room", true});
    state.apply(Requeue{state.assign(job), "silent"});
    CHECK(state.assign(job).number == 3);
    CHECK(state.queue.latest(job)->ordinal == 2);
}

TEST_CASE("a result is pinned until it is delivered, and its logs for longer") {
    test::State state;
    const BatchId id = state.submit(1);
    const AttemptId attempt = state.assign({id, 0});
    state.finish(attempt);
    CHECK(state.queue.verdict(attempt, state.time + 365 * 24h) == Verdict::keep);
    CHECK(state.queue.verdict(submission_pin(id), state.time) == Verdict::keep);
    CHECK(state.queue.undelivered() == std::vector{id});

    state.apply(Delivered{id, state.queue.batch(id)->announced});
    CHECK(state.queue.undelivered().empty());
    CHECK(state.queue.verdict(submission_pin(id), state.time) == Verdict::release);
    CHECK(state.queue.verdict(attempt, state.time) == Verdict::keep_logs);
    CHECK(state.queue.verdict(attempt, state.time + Queue::logs_kept_for) == Verdict::release);
}

TEST_CASE("a refused action changes nothing, and a repeated one nothing more") {
    test::State state;
    const BatchId own = state.submit(2), other = state.submit(2, "bob");
    CHECK_THROWS_WITH(state.act(Verb::remove, {{own}, {other}}), Contains("belongs to bob"));
    CHECK_THROWS_WITH(state.act(Verb::remove, {{own}, {own, 2}}), Contains("no job 1.2"));
    CHECK(state.queue.batch(own)->idle == 2);

    const Act hold{99, Verb::hold, {"ada"}, {}, true};
    CHECK(state.apply(hold) == 2);
    state.act(Verb::release, {{own}});
    CHECK(state.apply(hold) == 2);
    CHECK(state.queue.batch(own)->idle == 2);
    CHECK(state.queue.batch(other)->idle == 2);
}

TEST_CASE("untouched jobs are ranges") {
    test::State state;
    const BatchId id = state.submit(1'000'000);
    CHECK(state.act(Verb::hold, {{id}}) == 1'000'000);
    CHECK(state.queue.spans(id, 0, 1'000'000).size() == 1);
    CHECK(state.rows() < 5000);
}

TEST_CASE("random commands leave each job as a plain model says") {
    const unsigned seed = GENERATE(range(0U, 20U));
    CAPTURE(seed);
    std::mt19937 random(seed);
    test::State state;
    std::vector model(12, JobState::idle);
    const BatchId id = state.submit(12);
    const auto expect = [&](JobState& job, Verb verb) {
        if (job == JobState::completed || job == JobState::removed) return;
        if (verb == Verb::remove) job = JobState::removed;
        if (verb == Verb::hold) job = JobState::held;
        if (verb == Verb::release && job == JobState::held) job = JobState::idle;
    };
    for (int step = 0; step < 60; ++step) {
        const auto proc = static_cast<Proc>(random() % model.size());
        const auto verb = static_cast<Verb>(random() % 3);
        const auto choice = random() % 8;
        if (choice < 3 && state.assign({id, proc}).number != 0) {
            REQUIRE(std::exchange(model[proc], JobState::active) == JobState::idle);
        } else if (choice < 5 && model[proc] == JobState::active) {
            state.finish({{id, proc}, state.queue.latest({id, proc})->number});
            model[proc] = JobState::completed;
        } else if (choice == 7 && verb != Verb::remove) {
            state.act(verb, {{id}});
            for (JobState& job : model) expect(job, verb);
        } else {
            state.act(verb, {{id, proc}});
            expect(model[proc], verb);
        }
        for (Proc each = 0; each < model.size(); ++each)
            REQUIRE(state.queue.job({id, each}).state == model[each]);
    }
}
