// What format 3 brings: attempts that run again, edits, retries, people and their use.

#include <random>

#include "job/terms.hpp"
#include "store/pool/counter.hpp"
#include "store/queue/forgetting.hpp"
#include "tests/store/queue/test_state.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::store;
using Catch::Contains;

namespace {

const job::Attributes more_memory{{"RequestMemory", "4096"}};

struct AmendedState : test::State {
    explicit AmendedState(std::uint32_t format = 3) { apply(Found{"pool", {"first"}, format}); }

    BatchId submit_as(const std::string& person, Proc count = 1, bool delivers = true) {
        Accept accept = prepare(std::to_string(index), count);
        accept.person = person;
        accept.input_bytes = 100;
        accept.delivers = delivers;
        apply(accept);
        return accept.last.batch;
    }

    AttemptId start(JobId job, job::Resources resources = {}) {
        const AttemptId id{job, static_cast<std::uint32_t>(apply(Assign{job, {{0, NodeId{2}, resources}}}))};
        apply(Start{id});
        return id;
    }

    void deliver(BatchId id) { apply(Delivered{id, queue.batch(id)->announced}); }

    template <class Change>
    std::uint64_t change(std::vector<job::Selector> jobs, job::Attributes attributes = {},
                         const char* who = "ada") {
        const Change command{Amend{index, {who}, std::move(jobs), std::move(attributes)}};
        for (steps = 1;; ++steps) {
            if (const std::uint64_t answer = apply(command); (answer & more_to_do) == 0) return answer;
        }
    }

    std::vector<Proc> history() const {
        std::vector<Proc> procs;
        queue.each_in_history(UINT64_MAX, [&](EventNumber, const HistoryEntry& entry) {
            procs.push_back(entry.first);
            return true;
        });
        return procs;
    }

    std::map<std::pair<Millis, std::string>, Use> use() const {
        std::map<std::pair<Millis, std::string>, Use> rows;
        queue.each_use(0ms, [&](Millis hour, const std::string&, const std::string& person, const Use& use) {
            rows[{hour, person}] = use;
        });
        return rows;
    }

    int steps = 0;
};

}  // namespace

TEST_CASE("an attempt that runs again leaves its logs, its tally and its amendment, and no result") {
    AmendedState state;
    const JobId job{state.submit_as("ada"), 0};
    const AttemptId first = state.start(job);
    const Outcome killed{
        .signal = 9, .files{{{{"files/half"}, {"stdout"}}}}, .bytes = 7, .limit = Limit::memory};
    state.apply(Finish{first, {killed}, {}, "too much memory", Tally{.memory_kills = 1}, more_memory});

    CHECK(state.queue.job(job).state == JobState::idle);
    CHECK(state.queue.usage("ada") == 100);
    CHECK(state.history().empty());
    CHECK(state.queue.verdict(first, state.time) == Verdict::keep_logs);
    CHECK(state.queue.pinned(first).manifest.files.size() == 1);
    CHECK(state.queue.attempt(first)->reason == "too much memory");
    CHECK(state.queue.amended(job) == more_memory);

    const AttemptId second = state.start(job);
    state.time += 1min;
    state.apply(Requeue{second, "lost", false, {{job::attribute::avoid, "\"m1\""}}});
    const Tally tally = state.queue.attempt(state.start(job))->tally;
    CHECK((tally.memory_kills == 1 && tally.run_time == 1min));
    CHECK(state.queue.amended(job).size() == 2);
}

TEST_CASE("before format 3, its fields change nothing") {
    const auto state_after = [](bool with_fields) {
        AmendedState state(2);
        const BatchId id = state.submit_as(with_fields ? "ada" : "", 3);
        const Outcome over{.wall = 1s, .limit = Limit::disk, .last_words = "x", .success_code = 2};
        const AttemptId first = state.start({id, 0}), second = state.start({id, 1});
        state.apply(with_fields ? Finish{first, {over}, {}, "again", Tally{1}, more_memory}
                                : Finish{first, {{.wall = 1s}}});
        state.apply(Requeue{second, "lost", false, with_fields ? more_memory : job::Attributes{}});
        state.apply(Act{1, Verb::remove, {"ada"}, {}, true, "", with_fields ? "bob" : ""});
        CHECK(state.use().empty());
        CHECK(state.queue.verdict(second, state.time) == Verdict::release);
        std::map<std::string, std::string> rows;
        state.table.scan(
            {}, {}, [&](std::string_view at, std::string_view row) { return rows.emplace(at, row).second; });
        return rows;
    };
    CHECK(state_after(true) == state_after(false));
}

TEST_CASE("the logs of a stopped attempt are kept, however late the pool hears of them") {
    AmendedState state;
    const JobId job{state.submit_as("ada"), 0};
    const AttemptId lost = state.start(job);
    state.apply(Requeue{lost, "silent"});
    state.finish(state.start(job));
    state.time += 29 * 24h;
    CHECK(state.queue.verdict(lost, state.time) == Verdict::keep_logs);
    CHECK(state.apply(KeepLogs{lost, {.holders = {NodeId{2}}}}) == 1);
    CHECK(state.apply(KeepLogs{lost, {}}) == 0);
    CHECK(state.apply(KeepLogs{{job, 2}, {}}) == 0);
    CHECK(state.apply(KeepLogs{{{9, 0}, 1}, {}}) == 0);
    CHECK(state.queue.pinned(lost).holders.size() == 1);
    CHECK(state.queue.verdict(lost, state.time + 24h) == Verdict::release);
}

TEST_CASE("edits reach the waiting jobs alone, and pile up as if each job had its own") {
    AmendedState state;
    constexpr Proc count = 40;
    const BatchId id = state.submit_as("ada", count);
    std::vector<job::Attributes> expected(count);
    std::mt19937 random(GENERATE(1, 2, 3));  // NOLINT(cert-msc51-cpp)
    for (int round = 0; round < 150; ++round) {
        const Proc one = random() % count;
        if (random() % 8 == 0) state.assign({id, one});
        if (random() % 8 == 0)
            state.act(random() % 4 == 0 ? Verb::remove : Verb::hold, {{id, random() % count}});
        const job::Selector jobs{id, random() % 5 == 0 ? std::nullopt : std::optional(one)};
        const std::string name = random() % 2 == 0 ? "A" : "B", value = std::to_string(random() % 2);
        std::uint64_t waiting = 0;
        for (Proc proc = jobs.proc.value_or(0); proc <= jobs.proc.value_or(count - 1); ++proc) {
            const JobState now = state.queue.job({id, proc}).state;
            if (now == JobState::idle || now == JobState::held) expected[proc][name] = value, ++waiting;
        }
        REQUIRE(state.change<Amend>({jobs, jobs}, {{name, value}}) == waiting);
        for (Proc proc = 0; proc < count; ++proc) REQUIRE(state.queue.amended({id, proc}) == expected[proc]);
    }
}

TEST_CASE("neighbours with equal amendments share a row") {
    AmendedState state;
    const BatchId id = state.submit_as("ada", 1'000'000);
    for (const Proc proc : {5, 7, 6, 4}) state.change<Amend>({{id, proc}}, more_memory);
    CHECK(state.queue.amendments(id, 0, 1'000'000).size() == 1);
    CHECK(state.change<Amend>({{id}}, more_memory) == 1'000'000);
    CHECK(state.steps == 1);
    CHECK(keys_of(state.table, key(StateKey::amendment)).size() == 1);
}

TEST_CASE("terms are edited for a whole batch, running jobs and all") {
    AmendedState state;
    const BatchId id = state.submit_as("ada", 3);
    state.start({id, 0});
    const job::Attributes cap{{job::attribute::max_running, "2"}};
    CHECK_THROWS_WITH(state.change<Amend>({{id, 1}}, cap), Contains("whole batch"));
    Applied applied = apply_entry(state.table, 99, {state.time, {Amend{99, {"ada"}, {{id}}, cap}}});
    CHECK(*applied.answers.front() == 3);
    CHECK(applied.new_terms == std::vector{id});
    CHECK(applied.amended.empty());
    CHECK(state.queue.amended({id, 0}) == cap);
}

TEST_CASE("another's batch or an unknown id refuses the whole change") {
    AmendedState state;
    const BatchId own = state.submit(2), other = state.submit(1, "bob");
    state.finish(state.assign({own, 0}), 1);
    const std::size_t rows = state.rows();
    CHECK_THROWS_WITH(state.change<Amend>({{own}, {other}}, more_memory), Contains("belongs to bob"));
    CHECK_THROWS_WITH(state.change<Retry>({{own}, {own, 2}}), Contains("no job 1.2"));
    CHECK_THROWS_WITH(state.change<Retry>({{own}, {77}}), Contains("no batch 77"));
    CHECK(state.rows() == rows);
    CHECK(state.queue.batch(own)->failed == 1);
}

TEST_CASE("a retry takes back failures and the pool's own holds, and nothing else") {
    AmendedState state;
    const BatchId id = state.submit_as("ada", 8);
    const auto end = [&](Proc proc, int code, const char* note = "") {
        state.apply(Finish{
            state.start({id, proc}), {{.exit_code = code, .wall = 1s, .note = note}}, {}, {}, Tally{3}});
    };
    end(0, 0), end(1, 1, "a note"), end(2, 1), end(3, 1, "another");
    state.apply(Finish{state.start({id, 4}),
                       {{.exit_code = 1}},
                       Reason{"memory", HoldCode::out_of_resources},
                       {},
                       Tally{0, 3}});
    state.act(Verb::hold, {{id, 5}});
    state.act(Verb::remove, {{id, 6}});
    state.start({id, 7});

    CHECK(state.change<Retry>({{id, 1}}) == 1);
    BatchRecord batch = *state.queue.batch(id);
    CHECK((batch.failed == 2 && batch.first_failed == 2 && batch.noted == 1 && batch.first_noted == 3));
    CHECK(state.change<Retry>({{id}}, more_memory) == 3);
    batch = *state.queue.batch(id);
    CHECK((batch.idle == 4 && batch.held == 1 && batch.succeeded == 1 && batch.run_time == 1s));
    CHECK((batch.failed == 0 && !batch.first_failed && batch.noted == 0 && !batch.first_noted));
    CHECK(state.history() == std::vector<Proc>{6, 0});
    const auto amendments = state.queue.amendments(id, 0, 8);
    REQUIRE(amendments.size() == 1);
    CHECK((amendments[0].first == 2 && amendments[0].end == 5));
    for (const Proc proc : {2, 4}) {
        const Attempt next = *state.queue.attempt(state.start({id, proc}));
        CHECK((next.ordinal == 2 && next.tally.completions == 0 && next.tally.memory_kills == 0));
    }
}

TEST_CASE("a delivered batch with failures keeps its inputs for a week, free of charge") {
    AmendedState state;
    const BatchId id = state.submit_as("ada");
    const PinId inputs = submission_pin(id);
    state.finish(state.start({id, 0}), 1);
    state.time += 30 * 24h;
    state.deliver(id);
    CHECK(state.queue.usage("ada") == 0);
    CHECK(state.queue.verdict(inputs, state.time) == Verdict::keep_for_retry);
    // To a replica that has not heard of a retry, its attempt must not look dead.
    CHECK_FALSE(state.queue.superseded({{id, 0}, 2}));
    CHECK(state.queue.verdict({{id, 0}, 2}, state.time) == Verdict::keep);

    SECTION("in time") {
        state.time += 6 * 24h;
        CHECK(state.change<Retry>({{id}}) == 1);
        CHECK(state.queue.usage("ada") == 100);
        CHECK(state.queue.undelivered() == std::vector{id});
        CHECK(state.table.get(key(StateKey::unfinished, id)) == "ada");
        CHECK(state.apply(Forget{id}) == 0);
        CHECK(state.queue.verdict(inputs, state.time + 99 * 24h) == Verdict::keep);
        state.finish(state.start({id, 0}));
        state.deliver(id);
        CHECK(state.queue.verdict(inputs, state.time) == Verdict::release);
        CHECK(state.history() == std::vector<Proc>{0});
    }
    SECTION("too late, and for good") {
        state.time += Queue::inputs_kept_for;
        CHECK(state.queue.verdict(inputs, state.time + 1h) == Verdict::keep_for_retry);
        state.time += 24h;
        state.act(Verb::remove, {{id}});
        CHECK(state.queue.verdict(inputs, state.time) == Verdict::release);
        CHECK(state.queue.verdict({{id, 0}, 2}, state.time) == Verdict::release);
        CHECK_THROWS_WITH(state.change<Retry>({{id}}), Contains("no longer has the inputs of batch 1"));
    }
}

TEST_CASE("a batch whose inputs were released in format 2 cannot be retried") {
    AmendedState state(2);
    const BatchId id = state.submit_as("");
    state.finish(state.start({id, 0}), 1);
    state.deliver(id);
    state.apply(RaiseFormat{3});
    CHECK(state.queue.verdict(submission_pin(id), state.time) == Verdict::release);
    CHECK_THROWS_WITH(state.change<Retry>({{id}}), Contains("no longer has the inputs"));
}

TEST_CASE("a fetch cannot give up the result of a retry that it has not seen") {
    AmendedState state;
    const BatchId id = state.submit_as("ada", 1, false);
    state.apply(Finish{state.start({id, 0}), {{.exit_code = 1, .bytes = 7}}});
    state.apply(Collect{{"ada"}, id});
    state.change<Retry>({{id}});
    const AttemptId second = state.start({id, 0});
    state.apply(Finish{second, {{.bytes = 9}}});
    CHECK_THROWS_WITH(state.apply(Collect{{"ada"}, id, {}, 0}), Contains("retried during the fetch"));
    CHECK(state.queue.verdict(second, state.time) == Verdict::keep);
    CHECK(state.queue.usage("ada") == 109);
    CHECK(state.apply(Collect{{"ada"}, id, {}, 1}) == 1);
    CHECK(state.queue.usage("ada") == 0);
}

TEST_CASE("a note on a delivery stays with the attempt that was delivered") {
    AmendedState state;
    const BatchId id = state.submit_as("ada");
    const AttemptId first = state.start({id, 0});
    state.finish(first, 1);
    const EventNumber through = state.queue.batch(id)->announced;
    state.change<Retry>({{id}});
    state.finish(state.start({id, 0}));
    state.apply(Delivered{id, through, {{0, "its files were lost"}}});
    CHECK(state.queue.attempt(first)->delivery_note == "its files were lost");
    CHECK(state.queue.latest({id, 0})->delivery_note.empty());
    CHECK(state.queue.batch(id)->noted == 0);
}

TEST_CASE("a large retry goes in steps, and takes no job twice") {
    AmendedState state;
    constexpr Proc count = 5000;
    const BatchId id = state.submit_as("ada", count);
    for (Proc proc = 0; proc < count; ++proc)
        state.finish(state.assign({id, proc}), static_cast<int>(proc % 2));
    const Retry retry{{1234, {"ada"}, {{id}}, more_memory}};
    std::uint64_t answer = state.apply(retry);
    CHECK(answer > more_to_do);
    CHECK(state.queue.batch(id)->idle <= 1000);
    state.finish(state.assign({id, 1}), 1);
    while ((answer & more_to_do) != 0) answer = state.apply(retry);
    CHECK(answer == count / 2);
    CHECK(state.apply(retry) == count / 2);
    CHECK((state.queue.batch(id)->failed == 1 && state.queue.batch(id)->first_failed == 1));

    CHECK(state.change<Amend>({{id}}, {{"JobPrio", "1"}}) == count / 2 - 1);
    CHECK(state.steps > 1);
    state.act(Verb::remove, {{id}});
    state.deliver(id);
    while (state.apply(Forget{id}) != 0) continue;
    for (const StateKey kind : {StateKey::amendment, StateKey::terms, StateKey::progress, StateKey::history})
        CHECK(keys_of(state.table, key(kind)).empty());
}

TEST_CASE("the coordinator's own release spares a user's hold") {
    AmendedState state;
    const BatchId id = state.submit_as("ada", 3);
    const AttemptId running = state.start({id, 0});
    state.act(Verb::hold, {{id, 2}});
    CHECK(state.apply(Enforce{Verb::hold, id, 0, 3, {"too slow", HoldCode::policy, 4}}) == 2);
    CHECK(state.queue.superseded(running));
    CHECK(state.queue.job({id, 0}).span->reason.subcode == 4);
    CHECK(state.apply(Enforce{Verb::release, id, 0, 3}) == 2);
    CHECK(state.queue.job({id, 2}).state == JobState::held);
    CHECK(state.apply(Enforce{Verb::remove, 77, 0, 3}) == 0);
}

TEST_CASE("removing all does not span named people unless it is told to") {
    AmendedState state;
    for (const char* person : {"ada", "ada", "bob", "cy", "/home/lab/a"}) state.submit_as(person);
    state.submit(1, "other");
    const auto all = [&](Verb verb, const char* person = "", bool everyone = false) {
        return state.apply(Act{state.index, verb, {"ada"}, {}, true, "", person, everyone});
    };
    CHECK_THROWS_WITH(all(Verb::remove), Contains("ada, bob, cy"));
    CHECK(all(Verb::hold) == 5);
    CHECK(all(Verb::release, "bob") == 1);
    CHECK(all(Verb::remove, "ada") == 2);
    SECTION("everyone") { CHECK(all(Verb::remove, "bob", true) == 3); }
    SECTION("one is left") {
        CHECK(all(Verb::remove, "cy") == 1);
        CHECK(all(Verb::remove) == 2);
    }
}

TEST_CASE("use is charged by the hour and the person, and expires with the history") {
    AmendedState state;
    const BatchId ada = state.submit_as("ada", 3), bob = state.submit_as("bob", 2);
    const AttemptId measured = state.start({ada, 0}, {2, 1000, 0, 1}), lost = state.start({ada, 1}, {1});
    const AttemptId late = state.start({bob, 0}, {1}), unstarted = state.assign({ada, 2});
    state.time += 30s;
    apply_entry(state.table, ++state.index,
                {state.time,
                 {Finish{measured, {{.wall = 10s, .user_cpu = 3s, .system_cpu = 1s}}}, Requeue{lost},
                  Requeue{unstarted}}});
    state.time += 1h;
    state.act(Verb::remove, {{bob, late.job.proc}});
    auto rows = state.use();
    REQUIRE(rows.size() == 2);
    const Use use = rows.at({0h, "ada"});
    CHECK((use.cpu_seconds == 50 && use.memory_mb_seconds == 10'000 && use.gpu_seconds == 10));
    CHECK((use.busy_cpu_seconds == 4 && use.attempts == 2));
    CHECK(rows.at({1h, "bob"}).cpu_seconds == 3630);

    state.time += 90 * 24h;
    state.finish(state.start({bob, 1}));
    rows = state.use();
    CHECK((rows.size() == 2 && !rows.contains({0h, "ada"})));
}
