// Whose job starts next: shares, limits and reservations.

#include "tests/node/coordinator/scheduled_pool.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;
using namespace grid::node::scheduled;
using Catch::Contains;

TEST_CASE_METHOD(Pool, "a newcomer's job starts next, behind any number of others", "[scheduler]") {
    machine(1, 4);
    const bool same_account = GENERATE(true, false);
    const bool is_short = GENERATE(true, false);
    learn(submit(100'000, {{"JobPrio", "100"}}), is_short ? 1ms : 1h);
    REQUIRE(plan().size() == (is_short ? 16 : 4));
    const job::BatchId newcomer = submit(1, {}, same_account ? "ada/eve" : "bob");
    while (plan().empty()) finish();
    CHECK(last.at(0).job.batch == newcomer);
    CHECK_FALSE(last.at(0).ahead);
}

TEST_CASE_METHOD(Pool, "shares follow the dominant resource, the weights, the limits and the two levels",
                 "[scheduler]") {
    struct Row {
        const char* name;
        std::vector<std::string> who;
        job::Attributes first_job;
        std::map<std::string, store::Allowance> allowances;
        std::vector<int> jobs;
    };
    const auto row = GENERATE(values<Row>({
        {"even", {"ada", "bob"}, {}, {}, {6, 6}},
        {"wide jobs", {"ada", "bob"}, {{"RequestCpus", "3"}}, {}, {2, 6}},
        {"memory dominates", {"ada", "bob"}, {{"RequestMemory", "2000"}}, {}, {3, 6}},
        {"weights", {"ada", "bob"}, {}, {{"ada", {.weight = 3}}}, {9, 3}},
        {"people divide their account's", {"lab/a", "lab/b", "bob"}, {}, {}, {3, 3, 6}},
        {"people's weights", {"lab/a", "lab/b", "bob"}, {}, {{"lab/a", {.weight = 2}}}, {4, 2, 6}},
        {"priority counts only within a person", {"lab/a", "lab/b"}, {{"JobPrio", "9"}}, {}, {6, 6}},
        {"an account's limit", {"lab/a", "lab/b", "bob"}, {}, {{"lab", {.max_cpus = 2}}}, {1, 1, 10}},
        {"each person's limit", {"lab/a", "lab/b"}, {}, {{"lab/*", {.max_cpus = 2}}}, {2, 2}},
    }));
    CAPTURE(row.name);
    machine(1, 12, {{"Memory", "12000"}});
    allow(row.allowances);
    for (const std::string& who : row.who) submit(100, batches == 0 ? row.first_job : job::Attributes{}, who);
    plan();
    std::vector<int> jobs;
    for (job::BatchId id = 1; id <= batches; ++id) jobs.push_back(running_of(id));
    CHECK(jobs == row.jobs);
}

TEST_CASE_METHOD(Pool, "GPUs count against their holder, but take no cores from those who share the login",
                 "[scheduler]") {
    machine(1, 8, {{"GPUs", "2"}});
    submit(2, {{"RequestGPUs", "1"}, {"RequestMemory", "1000"}}, "lab/gus");
    REQUIRE(plan() == "11");
    const job::BatchId gus = submit(9, {}, "lab/gus"), ann = submit(9, {}, "lab/ann"),
                       bob = submit(9, {}, "bob");
    plan();
    CHECK(running_of(gus) == 0);
    CHECK(running_of(ann) == 2);
    CHECK(running_of(bob) == 4);
}

TEST_CASE_METHOD(Pool, "past use tilts the split to three to one at most, and fades", "[scheduler]") {
    machine(1, 12);
    const Millis ago = GENERATE(1h, 14 * 24h);
    scheduler.add_past_use(now - ago, "ada", "", {.cpu_seconds = 12 * 86400}, now);
    const job::BatchId heavy = submit(100);
    submit(100, {}, "bob");
    plan();
    CHECK(last.at(0).job.batch != heavy);
    CHECK(running_of(heavy) == (ago == 1h ? 3 : 6));
}

TEST_CASE_METHOD(Pool, "on a single core, a heavy user waits for hours and not for days", "[scheduler]") {
    machine(1, 1);
    scheduler.add_past_use(now, "ada", "", {.cpu_seconds = 1e7}, now);
    const job::BatchId heavy = submit(100);
    submit(100, {}, "bob");
    const Millis start = now;
    for (plan(); running_of(heavy) == 0; plan()) {
        now += 10min;
        finish();
    }
    CHECK(now - start > 1h);
    CHECK(now - start < 5h);
}

TEST_CASE_METHOD(Pool, "use is counted from a job's start, across a failover", "[scheduler]") {
    machine(1, 4);
    const job::BatchId id = submit(3, {}, "lab/ann");
    scheduler.set_waiting(id, 0, 1, false);
    scheduler.adopt({id, 0}, NodeId{1}, {.cpus = 2}, now - 24h, now);
    const auto standings = scheduler.standings(now);
    REQUIRE(standings.size() == 2);
    CHECK_FALSE(standings[0].person);
    CHECK(standings[1].person == "ann");
    for (const auto& each : standings) {
        CHECK(each.waiting == 2);
        CHECK(each.share == 0.5);
        CHECK(each.past_share == Approx(0.25));
        CHECK(each.unrecorded.cpu_seconds == 2 * 86400);
    }
}

TEST_CASE_METHOD(Pool, "limits and caps hold for work that is sent ahead, and are explained", "[scheduler]") {
    machine(1, 2, {{"GPUs", "2"}});
    const bool by_cap = GENERATE(true, false);
    const job::BatchId id = submit(100, {{"RequestGPUs", "1"}, {"RequestMemory", "1"}});
    by_cap ? scheduler.set_terms(id, {.max_running = 1}) : allow({{"", {.max_gpus = 1}}});
    learn(id, 1ms);
    for (job::Proc next = 1; next < 4; ++next) {
        CHECK(plan() == "1");
        CHECK_THAT(reason(id, next),
                   Contains(by_cap ? "its cap is 1" : "ada holds 1 GPU, and the limit is 1"));
        finish();
    }
    scheduler.set_terms(id, {});
    allow({});
    CHECK(plan().size() == 8);
}

TEST_CASE_METHOD(Pool, "a job that is over a limit by itself says so, and holds up nothing", "[scheduler]") {
    machine(1, 8);
    allow({{"ada/*", {.max_cpus = 3}}});
    const job::BatchId wide = submit(1, four_cores, "ada/eve");
    submit(9, {}, "ada/eve");
    CHECK(plan() == "111");
    CHECK_THAT(scheduler.mismatch(wide, now), Contains("it needs 4 cores, but the limit of ada/eve is 3"));
    allow({{"ada/*", {.max_cpus = 7}}});
    CHECK(plan() == "1");
    CHECK(running_of(wide) == 1);
}

TEST_CASE_METHOD(Pool, "small jobs do not keep a wide one from a limit that they share", "[scheduler]") {
    machine(1, 16);
    allow({{"", {.max_cpus = 4}}});
    const job::BatchId small = submit(100);
    plan();
    const job::BatchId wide = submit(1, {{"RequestCpus", "4"}, {"JobPrio", "1"}});
    finish(3);
    CHECK(plan().empty());
    CHECK_THAT(reason(small, 9), Contains("kept for job 2.0"));
    finish();
    plan();
    CHECK(running_of(wide) == 1);
}

TEST_CASE_METHOD(Pool, "the least time limit applies", "[scheduler]") {
    const job::BatchId stated = submit(1, limited_to(2h), "lab/ann"), plain = submit(1, {}, "lab/ben");
    CHECK_FALSE(scheduler.time_limit({plain, 0}));
    allow({{"", {.max_time = 3h}}});
    CHECK(scheduler.time_limit({stated, 0}) == 2h);
    CHECK(scheduler.time_limit({plain, 0}) == 3h);
    allow({{"", {.max_time = 3h}}, {"lab/ann", {.max_time = 1h}}});
    CHECK(scheduler.time_limit({stated, 0}) == 1h);
}

TEST_CASE_METHOD(Pool, "one machine is drained for a large job, and the others go on", "[scheduler]") {
    machine(1, 4);
    machine(2, 4);
    const job::Attributes large =
        GENERATE(true, false) ? four_cores : job::Attributes{{"RequestMemory", "8000"}};
    const job::BatchId small = submit(100);
    REQUIRE(plan() == "12121212");
    const job::BatchId id = submit(1, large, "bob");
    for (const char* expected : {"", "2", "", "2", "", "2"}) {
        finish();
        CHECK(plan() == expected);
    }
    CHECK_THAT(reason(id), Contains("m1 is reserved for job 2.0"));
    CHECK_THAT(reason(small, 50), Contains("on m1 is reserved for job 2.0"));

    SECTION("until it starts") {
        finish();
        CHECK(plan() == "1");
        CHECK(running_of(id) == 1);
    }
    SECTION("or is held") {
        scheduler.set_waiting(id, 0, 1, false);
        CHECK(plan() == "111");
    }
    SECTION("or the machine goes down") {
        scheduler.close_machine(NodeId{1});
        finish(2);
        CHECK(plan().empty());
        CHECK_THAT(reason(id), Contains("m2 is reserved"));
    }
}

TEST_CASE_METHOD(Pool, "several machines are drained at once for one who is far below their share",
                 "[scheduler]") {
    constexpr int machines = 40;
    for (int id = 1; id <= machines; ++id) machine(id, 4);
    submit(1000);
    plan();
    const auto [jobs, most_cpus, drained] = GENERATE(table<job::Proc, int, int>({
        {1, 100, 1}, {2, 100, 2}, {50, 8, 2}, {50, 100, 3},  // two of the pool's five are kept for others
    }));
    allow({{"bob", {.max_cpus = most_cpus}}});
    const job::BatchId id = submit(jobs, four_cores, "bob");
    finish(machines);
    plan();
    CHECK(machines - static_cast<int>(last.size()) == drained);

    SECTION("until they start") {
        for (int round = 0; round < 3; ++round) {
            finish(machines);
            plan();
        }
        CHECK(running_of(id) >= drained);
    }
    SECTION("or are held") {
        scheduler.set_waiting(id, 0, jobs, false);
        plan();
        CHECK(static_cast<int>(last.size()) == drained);
    }
}

TEST_CASE_METHOD(Pool, "backfill takes only what will not delay the reserved job", "[scheduler]") {
    struct Row {
        const char* name;
        job::Attributes blocker, filler;
        Millis learned;
        int large_cpus;
        const char* placed;
    };
    const auto row = GENERATE(values<Row>({
        {"a shorter limit", limited_to(1h), limited_to(50min), {}, 4, "11"},
        {"a longer limit", limited_to(1h), limited_to(70min), {}, 4, ""},
        {"nothing known", limited_to(1h), {}, {}, 4, ""},
        {"short runs so far", limited_to(1h), {}, 10min, 4, "11"},
        {"runs that are too close", limited_to(1h), {}, 55min, 4, ""},
        {"the wait is unknown", {}, limited_to(1min), {}, 4, ""},
        {"a core that it does not need", limited_to(1h), {}, {}, 3, "1"},
    }));
    CAPTURE(row.name);
    machine(1, 4);
    job::Attributes blocker = row.blocker;
    blocker["RequestCpus"] = "2";
    submit(1, blocker);
    REQUIRE(plan() == "1");
    const job::BatchId large = submit(1, {{"RequestCpus", std::to_string(row.large_cpus)}});
    const job::BatchId filler = submit(9, row.filler);
    if (row.learned > 0ms) learn(filler, row.learned);
    CHECK(plan() == row.placed);
    now += 1min;
    CHECK(plan().empty());
    if (!row.blocker.empty()) CHECK(scheduler.starts_in({large, 0}, now) == 59min);
}

TEST_CASE_METHOD(Pool, "backfill that overruns lets no more in", "[scheduler]") {
    machine(1, 4);
    submit(1, limited_to(1h));
    plan();
    const job::BatchId large = submit(1, four_cores);
    learn(submit(99), 1min);
    REQUIRE(plan() == "111");
    for (int left = 3; left > 0; --left) {
        now += 10h;
        finish();
        CHECK(plan().empty());
    }
    finish();
    plan();
    CHECK(running_of(large) == 1);
}

TEST_CASE_METHOD(Pool, "a reservation lets a few newcomers in, but not an endless stream", "[scheduler]") {
    machine(1, 4);
    submit(1);
    const job::BatchId large = submit(1, four_cores);
    submit(9);
    REQUIRE(plan() == "1");
    for (const char* expected : {"1", "1", "1", ""}) {
        submit(1, {}, fmt::format("student{}", batches));
        CHECK(plan() == expected);
        for (const auto& choice : last) scheduler.ended(choice.job, now);
    }
    finish();
    plan();
    CHECK(running_of(large) == 1);
}

// Run with `node_test [speed]`.
TEST_CASE_METHOD(Pool, "the cost of a freed slot, and of a page of explanations", "[.speed]") {
    struct Row {
        const char* name;
        int batches;
        job::Proc jobs;
        int accounts, people, shapes;
    };
    const auto row = GENERATE(values<Row>({
        {"one batch of a million", 1, 1'000'000, 1, 1, 1},
        {"20 accounts with 100 shapes each", 2000, 500, 20, 1, 100},
        {"20,000 batches of one job", 20'000, 1, 1, 1, 1},
        {"5,000 people", 5000, 20, 1, 5000, 1},
    }));
    for (std::uint64_t id = 1; id <= 47; ++id) machine(id, 12);
    for (int i = 0; i < row.batches; ++i) {
        submit(row.jobs, {{"RequestMemory", std::to_string(700 + 10 * (i / row.accounts % row.shapes))}},
               fmt::format("user{}/{}", i % row.accounts, i % row.people));
    }
    while (!plan().empty()) continue;
    const auto micros_since = [](auto start) { return (std::chrono::steady_clock::now() - start) / 1us; };
    constexpr int rounds = 5000;
    auto start = std::chrono::steady_clock::now();
    for (int round = 0; round < rounds; ++round) {
        now += 10ms;
        scheduler.observe_run(running.at(0).job.batch, 5s);
        finish();
        plan();
    }
    const auto slot = micros_since(start) / rounds;
    CHECK(running.size() > 300);
    start = std::chrono::steady_clock::now();
    for (int i = 0; i < 1000; ++i) {
        const job::JobId job{batches - i % batches, static_cast<job::Proc>(row.jobs - 1 - i / batches)};
        CHECK_FALSE(scheduler.wait_reason(job, now).empty());
        scheduler.starts_in(job, now);
    }
    fmt::print("{}: {} us a slot, {} us a page\n", row.name, slot, micros_since(start));
}
