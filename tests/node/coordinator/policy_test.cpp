#include "node/coordinator/policy.hpp"

#include "node/coordinator/bench.hpp"
#include "node/coordinator/dependencies.hpp"
#include "node/coordinator/job_ad.hpp"
#include "tests/store/queue/test_state.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;
using store::HoldCode;
using store::JobState;
using store::Limit;

namespace {

constexpr Millis noon = 1000s;

classad::Ad ad_of(const std::string& attributes, const store::Job& job, const Gauge* gauge = nullptr) {
    classad::Ad ad = classad::Ad::parse("[" + attributes + "]");
    add_pool_attributes(ad, {{.owner = "ada"}, job, {}, noon, gauge});
    return ad;
}

store::Job running_job() {
    return {JobState::active,
            {},
            store::Attempt{
                .starts = 1, .phase = store::Phase::started, .placements = {{}}, .started_at = noon - 60s}};
}

Ruling rule(const std::string& attributes, Exit exit) {
    store::Job job = running_job();
    job.attempt->outcomes = {exit.outcome};
    job.attempt->tally = exit.tally;
    const classad::Ad ad = ad_of(attributes, job);
    exit.job = {7, 3};
    exit.outcome.success_code = success_code_of(ad);
    return rule_on_exit(ad, exit);
}

std::string text_of(const Ruling& ruling) {
    return ruling.hold ? "held: " + ruling.hold->text : ruling.again.empty() ? "done" : ruling.again;
}

}  // namespace

TEST_CASE("an exit ends a job, holds it, or runs it again", "[policy]") {
    struct Row {
        const char* attributes;
        int code, signal;
        std::uint32_t completions;
        const char* want;
    };
    const auto row = GENERATE(values<Row>({
        {"", 1, 0, 1, "done"},
        {"JobMaxRetries = 2", 0, 0, 1, "done"},
        {"JobMaxRetries = 2", 1, 0, 2, "it exited with status 1, and runs again (retry 2 of 2)"},
        {"JobMaxRetries = 2", 0, 9, 1, "it was ended by signal 9, and runs again (retry 1 of 2)"},
        {"JobMaxRetries = 2", 1, 0, 3, "done"},
        {"JobMaxRetries = 2; JobSuccessExitCode = 4", 4, 0, 1, "done"},
        {"JobMaxRetries = 2; JobSuccessExitCode = 4", 0, 0, 1,
         "it exited with status 0, and runs again (retry 1 of 2)"},
        {"OnExitRemove = NumJobCompletions > 1", 0, 0, 2, "done"},
        {"OnExitRemove = ExitCode == 0", 2, 0, 1,
         "it exited with status 2, and runs again, since on_exit_remove was false: ExitCode == 0"},
        {"OnExitRemove = ExitCode == 0", 0, 9, 1, "done"},  // undefined
        {"OnExitRemove = 1 / 0", 1, 0, 1, "done"},
        {"OnExitHold = ExitCode != 0; OnExitRemove = false", 2, 0, 1,
         "held: it exited with status 2, and on_exit_hold was true: ExitCode != 0"},
        {R"(OnExitHold = ExitBySignal; OnExitHoldReason = strcat("signal\n", ExitSignal))", 0, 6, 1,
         R"(held: signal\n6)"},
        {"OnExitHold = Nothing", 1, 0, 1, "done"},
        {"ExitSignal = 9; OnExitHold = ExitSignal == 9", 1, 0, 1, "done"},  // it cannot be preset
    }));
    CAPTURE(row.attributes, row.code, row.completions);
    CHECK(text_of(rule(row.attributes, {.outcome = {row.code, row.signal}, .tally = {row.completions}})) ==
          row.want);
}

TEST_CASE("the pause before a rerun grows, less the time that the job ran", "[policy]") {
    const auto pause = [](std::uint32_t completions, Millis ran) {
        return rule("OnExitRemove = false", {.outcome = {.wall = ran}, .tally = {completions}}).delay;
    };
    CHECK(pause(1, 0ms) == 250ms);
    CHECK(pause(4, 500ms) == 1500ms);
    CHECK(pause(1'000'000, 0ms) == 1min);
    CHECK(pause(1'000'000, 1h) == 0ms);
}

TEST_CASE("a job that runs out of memory gets more, or is held with the cure", "[policy]") {
    struct Row {
        const char* attributes;
        std::int64_t had;
        std::uint32_t kills;
        bool doubling;
        const char* want;  // the next request, or the end of the hold's reason
    };
    const auto row = GENERATE(values<Row>({
        {"", 100, 0, true, "200"},
        {"JobMaxRetries = 0; OnExitHold = true", 200, 1, true, "400"},
        {"", 512, 2, true, "(limit 512 MiB, peak 512 MiB); type `grid retry 7.3 --memory 1G`"},
        {"", 100, 0, false, "`grid retry 7.3 --memory 200M`"},
        {"", 3000, 0, true, "4000"},
        {"", 3000, 2, true, "--memory 4000M`"},
        {"", 4000, 0, true, "add a larger machine and type `grid retry 7.3 --memory 8000M`"},
        {"RetryRequestMemory = {150, 160, 900}", 160, 2, false, "900"},
        {"RetryRequestMemory = {150}", 150, 1, true, "--memory 300M`"},
        {"RequestMemory = 100; NextRequestMemory = RequestMemory + 30; MaxRequestMemory = 900", 100, 5, true,
         "130"},
        {"MaxRequestMemory = 150", 100, 0, true, "150"},
        {"MaxRequestMemory = 150", 150, 1, true, "--memory 300M`"},
    }));
    CAPTURE(row.attributes, row.had, row.kills);
    const store::Outcome killed{
        .signal = 9, .peak_memory_kb = static_cast<std::uint64_t>(row.had) * kib, .limit = Limit::memory};
    Ruling ruling = rule(row.attributes, {.outcome = killed,
                                          .tally = {1, row.kills},
                                          .given = {1, row.had},
                                          .most_memory_mb = 4000,
                                          .memory_doubling = row.doubling});
    CHECK(ruling.tally.completions == 0);
    CHECK(ruling.tally.memory_kills == row.kills + 1);
    CHECK(ruling.hold.has_value() == ruling.again.empty());
    if (ruling.hold) {
        CHECK_THAT(ruling.hold->text, Catch::EndsWith(row.want));
    } else {
        CHECK(ruling.amendment["RequestMemory"] == row.want);
    }
}

TEST_CASE("a time limit's cure depends on whose limit it is", "[policy]") {
    const Exit exit{.outcome = {.wall = 1h + 2s, .limit = Limit::time}, .tally = {1}, .time_limit = 1h};
    CHECK(text_of(rule("AllowedJobDuration = 3600", exit)) ==
          "held: it reached its time limit of 1h; type `grid retry 7.3 --time 2h`");
    CHECK_THAT(text_of(rule("AllowedJobDuration = 7200", exit)),
               Catch::Contains("the pool's time limit of 1h"));
}

TEST_CASE("periodic expressions fire in HTCondor's order, for the states that they are about", "[policy]") {
    const auto held = [](HoldCode code) {
        return store::Job{JobState::held, store::Span{.state = JobState::held, .reason = {"why", code}}};
    };
    const store::Job idle{JobState::idle, store::Span{.since = noon - 10s}}, running = running_job();
    struct Row {
        const char* attributes;
        store::Job job;
        const char* want;
    };
    const auto row = GENERATE_COPY(values<Row>({
        {"PeriodicVacate = true; PeriodicHold = true", running, "vacate"},
        {"PeriodicVacate = true", idle, "nothing"},
        {"PeriodicHold = true; PeriodicRemove = true", idle, "hold"},
        {"PeriodicHold = true; PeriodicRemove = true", held(HoldCode::by_user), "remove"},
        {"PeriodicHold = MemoryUsage > 1", running, "hold"},
        {"PeriodicHold = MemoryUsage > 1", idle, "nothing"},
        {"PeriodicRemove = RemoteWallClockTime - CumulativeSuspensionTime > 59", running, "remove"},
        {"PeriodicRemove = RemoteWallClockTime - CumulativeSuspensionTime > 60", running, "nothing"},
        {"PeriodicRemove = time() - EnteredCurrentStatus > 9", idle, "remove"},
        {"PeriodicRemove = \"yes\"", idle, "nothing"},
        {"PeriodicRelease = HoldReasonCode == 3; PeriodicRemove = true", held(HoldCode::policy), "release"},
        {"PeriodicRelease = true", held(HoldCode::submitted), "release"},
        {"PeriodicRelease = true", held(HoldCode::by_user), "nothing"},
        {"PeriodicRelease = true", held(HoldCode::dependency), "nothing"},
    }));
    CAPTURE(row.attributes);
    const Gauge gauge{.peak_memory_kb = 2 * kib};
    const auto found = rule_periodically(ad_of(row.attributes, row.job, &gauge), row.job, noon, 0);
    constexpr std::array verbs{"remove", "hold", "release"};
    const std::string got = !found        ? "nothing"
                            : found->verb ? verbs.at(static_cast<std::size_t>(*found->verb))
                                          : "vacate";
    CHECK(got == row.want);
}

TEST_CASE("what a periodic policy reads is found through other attributes", "[policy]") {
    const auto reads_seed = [](const char* ad) {
        return periodic_policy_reads(classad::Ad::parse(ad), {"seed"});
    };
    CHECK(reads_seed("[PeriodicHold = Odd; Odd = Seed % 2 == 1 || Odd]"));
    CHECK(reads_seed("[PeriodicHold = true; PeriodicHoldReason = Seed]"));
    CHECK(reads_seed("[PeriodicRemove = eval(\"Se\" + \"ed\")]"));
    CHECK_FALSE(reads_seed("[PeriodicHold = JobStatus == 1; Arguments = Seed]"));
}

namespace {

// Four machines, a to d, and the batches 1 and 2 of one person and 3 of another.
struct Lab {
    Bench bench;
    Millis now{};
    std::string reruns;

    Lab() {
        for (const store::BatchId id : {1U, 2U, 3U}) bench.add_batch(id, {"lab", id == 3 ? "bob" : "ada"});
    }
    static NodeId node(char name) { return NodeId{static_cast<std::uint64_t>(name - 'a' + 1)}; }

    // "1.4a-" is job 1.4 failing on a for good, "1.4a~" failing with retries left, "1.4a+" succeeding.
    Lab& play(const std::string& script) {
        for (const std::string& step : split_list(script, " ")) {
            const auto id = job::Selector::parse(step.substr(0, step.size() - 2));
            const store::JobId job{id.batch, id.proc.value()};
            const NodeId on = node(step[step.size() - 2]);
            std::vector others{node('a'), node('b'), node('c'), node('d')};
            std::erase(others, on);
            if (step.back() == '+') {
                bench.succeeded(job, on, now);
            } else if (bench.failed({job, on, "failed", others, step.back() == '-'}, now)) {
                reruns += job.text() + " ";
            }
            for (const auto& rerun : bench.take_changes().reruns) reruns += rerun.job.text() + " ";
        }
        return *this;
    }
    void wait(Millis time) { bench.tick(now += time); }

    std::string state_of_a(store::BatchId batch = 1) const {
        const auto notice = bench.notice(node('a'));
        if (notice) return notice->drained ? "benched" : "benched for one";
        return bench.bars(batch).contains(node('a')) ? "paused" : "open";
    }
};

const std::string black_hole = "1.0a- 1.1a- 1.2a- 1.9b+ 1.0b+ 1.1c+ 1.2b+";

}  // namespace

TEST_CASE("only failures that succeed elsewhere bench a machine", "[bench]") {
    struct Row {
        const char* name;
        std::string script;
        const char *reruns, *state;
    };
    const auto row = GENERATE(values<Row>({
        {"a plain failure", "1.0a- 1.1b+ 1.2c+", "", "open"},
        {"failures between successes", "1.0a- 1.1a- 1.2a+ 1.3a- 1.4a- 1.5b+", "", "open"},
        {"no sibling has ended yet", "1.0a- 1.1a- 1.2a-", "", "paused"},
        {"all fail", "1.0a- 1.1a- 1.2a- 1.3b- 1.4b- 1.5b- 1.6c- 1.7c- 1.8c-", "", "open"},
        {"a sibling succeeds", "1.0a- 1.1a- 1.2a- 1.9b+ 1.8b+", "1.0 ", "paused"},
        {"a sibling had succeeded", "1.9b+ 1.0a- 1.1a- 1.2a-", "1.2 ", "paused"},
        {"the trial fails too", "1.0a- 1.1a- 1.2a- 1.9b+ 1.0b- 1.8b+ 1.3a-", "1.0 ", "open"},
        {"the trial succeeds", "1.0a- 1.1a- 1.2a- 1.9b+ 1.0b+ 1.3a-", "1.0 1.1 1.2 1.3 ", "paused"},
        {"a black hole", black_hole, "1.0 1.1 1.2 ", "benched"},
        {"a batch that often fails", "1.4b- 1.5b+ 1.6c- 1.7c+ 1.0a- 1.1a- 1.2a- 1.9b+", "", "open"},
        {"every first attempt fails", "1.0a~ 1.1a~ 1.2a~ 1.3b~ 1.4b~ 1.5b~ 1.0b+ 1.1b+ 1.2b+", "", "open"},
        {"retries of separate batches", "1.0a~ 2.0a~ 3.0a~ 1.0b+ 2.0b+ 3.0b+", "", "benched"},
        {"with a success in between", "1.0a~ 1.0b+ 2.9a+ 2.0a~ 2.0b+ 1.1a~ 1.1b+", "", "open"},
        {"another person succeeds", "1.0a~ 1.1a~ 3.0a+ 1.2a~ 1.0b+ 1.1b+ 1.2b+", "", "benched for one"},
        {"or does so during the bench", black_hole + " 3.0a+", "1.0 1.1 1.2 ", "benched for one"},
        {"another batch succeeds", "1.0a~ 1.1a~ 1.2a~ 2.0a+ 1.0b+ 1.1b+ 1.2b+", "", "paused"},
        {"others' failures are undone", "3.0a- " + black_hole, "1.0 1.1 1.2 3.0 ", "benched"},
    }));
    CAPTURE(row.name);
    Lab lab;
    lab.play(row.script);
    CHECK(lab.reruns == row.reruns);
    CHECK(lab.state_of_a() == row.state);
    CHECK(lab.bench.bars(3).empty());
}

TEST_CASE("it takes two people's jobs to close a machine to everybody", "[bench]") {
    Lab lab;
    lab.play(black_hole);
    CHECK(lab.bench.bars(2).contains(Lab::node('a')));
    CHECK(lab.bench.bars(3).empty());
    CHECK_FALSE(lab.bench.notice(Lab::node('a')).value().closed);
    lab.play("3.0a- 3.0b+");
    CHECK(lab.reruns.ends_with("3.0 "));
    CHECK(lab.bench.notice(Lab::node('a')).value().closed);
}

TEST_CASE("a benched machine returns on probation", "[bench]") {
    Lab lab;
    lab.play(black_hole).wait(59s);
    CHECK(lab.state_of_a() == "benched");
    lab.wait(1s);
    CHECK(lab.state_of_a() == "open");
    lab.reruns.clear();
    SECTION("one failure that succeeds elsewhere benches it for twice as long") {
        lab.play("2.0a- 2.0b+").wait(119s);
        CHECK(lab.reruns == "2.0 ");
        CHECK(lab.state_of_a() == "benched");
    }
    SECTION("a bad job does not") { CHECK(lab.play("2.0a- 2.0b-").state_of_a() == "open"); }
    SECTION("a success ends the probation") { CHECK(lab.play("1.5a+ 2.0a-").reruns.empty()); }
    SECTION("once it works for others, one person cannot take it from them again") {
        CHECK(lab.play("3.0a+ 2.0a~ 2.1a~ 2.2a~ 2.0b+ 2.1b+ 2.2b+").state_of_a() == "benched for one");
    }
}

TEST_CASE("retries that a bad machine took are given back, once", "[bench]") {
    Lab lab;
    lab.play("1.0a~ 1.1a~ 1.2a~ 1.3a~");
    CHECK(lab.bench.take_refund({1, 3}) == 0);
    lab.play("1.0b+ 1.1b+ 1.2b+");
    CHECK(lab.bench.take_refund({1, 3}) == 1);
    CHECK(lab.bench.take_refund({1, 3}) == 0);
}

TEST_CASE("a trial that its owner removes makes way for another", "[bench]") {
    Lab lab;
    lab.play("1.0a- 1.1a- 1.2a- 1.9b+").bench.drop(1, 0, 1);
    CHECK(lab.play("1.8b+").reruns == "1.0 1.1 ");
}

namespace {

struct Graph : test::State {
    Dependencies dependencies{queue};

    void commit(store::Command command) {
        dependencies.on_events(store::apply_entry(table, ++index, {time, {std::move(command)}}).events);
    }
    void settle() {
        for (auto orders = dependencies.decide(); !orders.empty(); orders = dependencies.decide()) {
            for (store::Enforce& order : orders) commit(std::move(order));
        }
    }
    void run(store::JobId job, int exit_code) {
        commit(store::Finish{assign(job), {{.exit_code = exit_code}}});
        settle();
    }
    store::BatchId add(const job::Terms& terms) {
        const store::BatchId id = submit(1);
        dependencies.check(id, terms);
        dependencies.set(id, terms);
        return id;
    }
    std::string state_of(store::BatchId id) const {
        if (queue.batch(id)->held > 0) return "held";
        return dependencies.obstacle(id).empty() ? "free" : "waits";
    }
};

}  // namespace

TEST_CASE("a batch waits for the success, or any end, of a batch or a job", "[dependencies]") {
    struct Row {
        job::Terms terms;
        std::vector<int> exit_codes;  // of the two jobs of batch 1
        const char* want;
    };
    const auto row = GENERATE(values<Row>({
        {{.after = {{1}}}, {0}, "waits"},
        {{.after = {{1}}}, {0, 0}, "free"},
        {{.after = {{1}}}, {1}, "held"},
        {{.after = {{1, 0}}}, {0}, "free"},
        {{.after = {{1, 1}}}, {1}, "waits"},
        {{.after = {{1, 1}}}, {0, 1}, "held"},
        {{.after_any = {{1}}}, {1}, "waits"},
        {{.after_any = {{1}}}, {1, 1}, "free"},
        {{.after = {{1, 0}, {1, 0}}, .after_any = {{1, 1}}}, {0, 1}, "free"},
    }));
    Graph graph;
    graph.submit(2);
    const store::BatchId id = graph.add(row.terms);
    for (store::Proc proc = 0; const int code : row.exit_codes) graph.run({1, proc++}, code);
    CHECK(graph.state_of(id) == row.want);

    Dependencies successor(graph.queue);
    successor.set(id, row.terms);
    CHECK(successor.obstacle(id) == graph.dependencies.obstacle(id));
    CHECK(graph.dependencies.awaited(1));
    graph.dependencies.remove(id);
    CHECK_FALSE(graph.dependencies.awaited(1));
}

TEST_CASE("a failure holds a long chain, and a retry sets it going again", "[dependencies]") {
    Graph graph;
    store::BatchId last = graph.submit(1);
    while (last < 500) last = graph.add({.after = {{last}}});
    CHECK_THROWS_WITH(graph.dependencies.check(1, {.after_any = {{last, 0}}}), Catch::Contains("cycle"));
    graph.run({1, 0}, 1);
    CHECK(graph.state_of(last) == "held");

    store::Retry retry;
    retry.caller = {"ada"};
    retry.jobs = {{1}};
    graph.commit(retry);
    graph.settle();
    CHECK(graph.state_of(last) == "waits");
    graph.dependencies.take_changed();
    graph.run({1, 0}, 0);
    CHECK(graph.dependencies.take_changed() == std::set<store::BatchId>{2});
    CHECK(graph.state_of(2) == "free");
}

TEST_CASE("what cannot be waited for holds a batch that got past the check", "[dependencies]") {
    Graph graph;
    graph.submit(2);
    graph.submit(1);
    SECTION("a batch that the pool no longer knows") {
        graph.dependencies.set(1, {.after = {{9}}});
        graph.settle();
        CHECK(graph.state_of(1) == "held");
    }
    SECTION("the hold names what is in the way now") {
        graph.dependencies.set(1, {.after = {{9}}, .after_any = {{8}}});
        graph.settle();
        graph.dependencies.set(1, {.after_any = {{8}}});
        graph.settle();
        CHECK_THAT(graph.queue.job({1, 0}).span.value().reason.text, Catch::Contains("--after-any none"));
    }
    SECTION("but not if it has run before") {
        graph.run({1, 0}, 1);
        graph.dependencies.set(1, {.after = {{9}}});
        graph.settle();
        CHECK(graph.state_of(1) == "free");
    }
    SECTION("a cycle from two edits at once, until it is broken") {
        graph.dependencies.set(1, {.after = {{2}}});
        graph.dependencies.set(2, {.after = {{1}}});
        graph.settle();
        CHECK_THAT(graph.dependencies.obstacle(2), Catch::Contains("cycle"));
        CHECK(graph.state_of(1) == "held");
        graph.dependencies.set(1, {});
        graph.settle();
        CHECK(graph.state_of(1) + ", " + graph.state_of(2) == "free, waits");
    }
}
