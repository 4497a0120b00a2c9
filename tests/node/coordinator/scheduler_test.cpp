// Where jobs go, and what is said of those that wait.

#include <random>
#include <set>

#include "node/ranges.hpp"
#include "tests/node/coordinator/scheduled_pool.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;
using namespace grid::node::scheduled;
using Catch::Contains;

TEST_CASE_METHOD(Pool, "jobs spread over idle machines, whatever their size", "[scheduler]") {
    for (std::uint64_t id = 1; id <= 5; ++id) machine(id, id == 1 ? 64 : 2);
    submit(5);
    CHECK(plan() == "12345");
}

TEST_CASE_METHOD(Pool, "a large pool spreads its jobs, and uses every core as machines come and go",
                 "[scheduler]") {
    constexpr std::uint64_t size = 400;
    for (std::uint64_t id = 1; id <= size; ++id) machine(id, 2);
    submit(size);
    plan();
    for (std::uint64_t id = 1; id <= size; ++id) REQUIRE(scheduler.used(NodeId{id}).cpus == 1);
    submit(100'000);
    std::mt19937 random(1);
    std::set<std::uint64_t> closed;
    for (int round = 0; round < 100; ++round) {
        const std::uint64_t changed = 1 + random() % size;
        closed.insert(changed).second ? scheduler.close_machine(NodeId{changed})
                                      : (closed.erase(changed), machine(changed, 2));
        finish(random() % 300);
        plan();
        REQUIRE(std::ranges::none_of(
            last, [&](auto& each) { return closed.contains(static_cast<std::uint64_t>(each.node)); }));
        for (std::uint64_t id = 1; id <= size; ++id) {
            if (!closed.contains(id) && scheduler.used(NodeId{id}).cpus != 2)
                FAIL("a core is free on " << id);
        }
    }
}

TEST_CASE_METHOD(Pool, "a job with a rank gets the best machine of a large pool", "[scheduler]") {
    for (std::uint64_t id = 1; id <= 400; ++id) machine(id, 2, {{"Speed", id == 333 ? "2" : "1"}});
    submit(2, {{"Rank", "Speed"}});
    CHECK(plan() == "333333");
}

TEST_CASE_METHOD(Pool, "jobs that come one by one spread too", "[scheduler]") {
    for (std::uint64_t id = 1; id <= 3; ++id) machine(id, 4);
    for (const char* expected : {"1", "2", "3", "1"}) {
        submit(1);
        CHECK(plan() == expected);
        finish_all();
    }
}

TEST_CASE_METHOD(Pool, "a job goes where its requirements, rank and requests say", "[scheduler]") {
    struct Row {
        const char* name;
        job::Attributes job;
        const char* machines;
    };
    const auto row = GENERATE(values<Row>({
        {"equal", {{"Requirements", R"(TIER == "research")"}}, "22"},
        {"undefined is not equal", {{"Requirements", R"(TIER != "teaching")"}}, "22"},
        {"undefined is different", {{"Requirements", R"(TIER =!= "teaching")"}}, "233"},
        {"rank, until it is full", {{"Rank", R"(TIER == "research")"}}, "122"},
        {"cores", {{"RequestCpus", "3"}}, "3"},
        {"memory", {{"RequestMemory", "4001"}, {"Rank", "Cpus"}}, "123"},
        {"disk", {{"RequestDisk", "1001"}}, ""},
        {"a request that reads the machine", {{"RequestCpus", "TARGET.Cpus"}}, "123"},
        {"the local universe", {{"JobUniverse", "12"}}, "1"},
    }));
    CAPTURE(row.name);
    machine(1, 1, {{"TIER", "\"teaching\""}});
    machine(2, 2, {{"TIER", "\"research\""}});
    machine(3, 4);
    submit(3, row.job);
    std::string chosen = plan();
    std::ranges::sort(chosen);
    CHECK(chosen == row.machines);
}

TEST_CASE_METHOD(Pool, "priority goes before age, and a job that cannot run blocks none", "[scheduler]") {
    machine(1, 1);
    submit(1, {{"RequestCpus", "2"}});
    submit(1);
    const job::BatchId urgent = submit(1, {{"JobPrio", "5"}});
    for (const job::BatchId expected : {urgent, job::BatchId{2}}) {
        REQUIRE(plan() == "1");
        CHECK(last[0].job.batch == expected);
        finish_all();
    }
    CHECK(plan().empty());
    machine(2, 2);
    CHECK(plan() == "2");
}

TEST_CASE_METHOD(Pool, "a fenced job waits for a machine that can freeze it", "[scheduler]") {
    machine(1, 4, {{"Desktop", "true"}});
    submit(1, {{"FreezeWhenCutOff", "false"}});
    const job::BatchId fenced = submit(1, {{"freezewhencutoff", "TRUE"}});
    CHECK(plan() == "1");
    CHECK_THAT(scheduler.wait_reason({fenced, 0}, now),
               Contains("FreezeWhenCutOff") && Contains("may sleep"));

    Machine old = Machine::from(NodeId{2}, "m2", {{"Cpus", "4"}}, "");
    old.can_freeze = false;
    scheduler.set_machine(old);
    CHECK(plan().empty());
    CHECK_THAT(scheduler.wait_reason({fenced, 0}, now), Contains("upgrade m2"));

    machine(3, 1, {{"Desktop", "false"}});
    CHECK(plan() == "3");
}

TEST_CASE_METHOD(Pool, "many cores pool their work ahead for jobs of a second, but not for long ones",
                 "[scheduler]") {
    const Millis run_time = GENERATE(Millis(1s), Millis(2s));
    machine(1, 40);
    learn(submit(100, {{"RequestMemory", "10"}}), run_time);
    CHECK(plan().size() == (run_time == 1s ? 44 : 40));
}

TEST_CASE_METHOD(Pool, "only a batch of short jobs is sent ahead, and not past an earlier job",
                 "[scheduler]") {
    machine(1, 2);
    const job::BatchId id = submit(100);
    REQUIRE(plan() == "11");
    const bool is_short = GENERATE(true, false);
    const bool earlier_waits = GENERATE(true, false);
    if (earlier_waits) submit(1, {{"JobPrio", "1"}, {"RequestCpus", "2"}});
    learn(id, is_short ? 50ms : 300ms);
    CHECK(plan() == (is_short && !earlier_waits ? "1111" : ""));
    CHECK(std::ranges::all_of(last, &Scheduler::Choice::ahead));
}

TEST_CASE_METHOD(Pool, "half-full machines are filled one by one", "[scheduler]") {
    machine(1, 8);
    machine(2, 8);
    submit(12);
    CHECK(plan() == "121212121111");
}

TEST_CASE_METHOD(Pool, "a core and its memory stay free beside an idle GPU", "[scheduler]") {
    machine(1, 4, {{"GPUs", "1"}});
    machine(2, 2);
    const job::BatchId sweep = submit(100);
    CHECK(plan() == "22111");
    CHECK_THAT(reason(sweep, 50), Contains("kept for its idle GPUs"));
    if (GENERATE(true, false)) {
        const job::BatchId wide = submit(1, {{"RequestCpus", "3"}}, "bob");
        scheduler.ended(running.back().job, now);
        CHECK(plan().empty());
        CHECK_THAT(reason(wide), Contains("m1 is reserved"));
    }
    submit(1, {{"RequestGPUs", "1"}});
    CHECK(plan() == "1");
    CHECK(last.at(0).resources == job::Resources{1, 2000, 0, 1});
}

TEST_CASE_METHOD(Pool, "a job that needs the cores beside an idle GPU gets them", "[scheduler]") {
    const int cpus = GENERATE(1, 4);
    machine(1, cpus, {{"GPUs", "1"}});
    submit(1, {{"RequestCpus", std::to_string(cpus)}});
    CHECK(plan() == "1");
}

TEST_CASE_METHOD(Pool, "with no request, memory follows the cores and the GPUs", "[scheduler]") {
    machine(1, 16, {{"GPUs", "2"}});
    submit(1, {{"RequestCpus", "2"}});
    submit(1, {{"RequestCpus", "2"}, {"RequestGPUs", "1"}});
    submit(1, {{"RequestMemory", "100"}, {"RequestGPUs", "1"}});
    REQUIRE(plan() == "111");
    CHECK(last[0].resources.memory_mb == 1000);
    CHECK(last[1].resources.memory_mb == 2000);
    CHECK(last[2].resources.memory_mb == 100);
}

TEST_CASE_METHOD(Pool, "jobs go first where their large inputs are", "[scheduler]") {
    for (std::uint64_t id = 1; id <= 4; ++id) machine(id, 2);
    scheduler.set_inputs(submit(3), {"genome", gib, {NodeId{3}}});
    CHECK(plan() == "331");
    finish_all();
    scheduler.set_inputs(submit(4), {"genome", gib, {}});
    CHECK(plan() == "3131");
    finish_all();
    scheduler.set_inputs(submit(4), {"script", kib, {NodeId{3}}});
    CHECK(plan() == "2431");
}

TEST_CASE_METHOD(Pool, "an avoided machine is a last resort, and a barred one is none", "[scheduler]") {
    machine(1, 1);
    machine(2, 1);
    const job::BatchId id = submit(3, {{job::attribute::avoid, "\"m1\""}});
    CHECK(plan() == "2");
    scheduler.set_barred(id, {{NodeId{1}, "benched"}, {NodeId{2}, "benched"}});
    finish();
    CHECK(plan().empty());
    CHECK_THAT(reason(id, 1), Contains("m1 is benched"));
    CHECK(scheduler.matching({id, 0}, now).size() == 2);
    scheduler.set_barred(id, {{NodeId{2}, "benched"}});
    CHECK(plan() == "1");
    submit(1);
    CHECK(plan() == "2");
}

TEST_CASE_METHOD(Pool, "each job starts once and in its latest shape, however it was amended",
                 "[scheduler]") {
    constexpr job::Proc count = 300;
    std::mt19937 random(1);
    machine(1, 1000);
    const job::BatchId id = submit(count, {{"RequestMemory", "1"}});
    std::map<job::Proc, std::int64_t> wanted, got;
    std::vector<std::int64_t> memory(count, 1);
    std::vector<bool> waits(count, true);
    for (int step = 0; step < 400; ++step) {
        const auto first = static_cast<job::Proc>(random() % count),
                   end = std::min(count, static_cast<job::Proc>(first + 1 + random() % 9));
        const auto value = static_cast<std::int64_t>(1 + random() % 5);
        if (step % 3 == 0) {
            scheduler.set_waiting(id, first, end, value > 2);
            std::fill(waits.begin() + first, waits.begin() + end, value > 2);
        } else {
            scheduler.reshape(id, first, end,
                              {{"Owner", "\"ada\""}, {"RequestMemory", std::to_string(value)}});
            std::fill(memory.begin() + first, memory.begin() + end, value);
        }
    }
    for (job::Proc proc = 0; proc < count; ++proc) {
        if (waits[proc]) wanted[proc] = memory[proc];
    }
    CHECK(scheduler.standings(now).at(0).waiting == wanted.size());
    CHECK(plan().size() == wanted.size());
    for (const auto& choice : last) got[choice.job.proc] = choice.resources.memory_mb;
    CHECK(got == wanted);
    scheduler.remove_batch(id);
    CHECK(scheduler.used(NodeId{1}) == job::Resources{});
}

TEST_CASE_METHOD(Pool, "a job that matches nothing is told of the clause and the nearest machine",
                 "[scheduler]") {
    struct Row {
        job::Attributes job;
        const char* words;
    };
    const auto row = GENERATE(values<Row>({
        {{{"Requirements", "Cpus > 1 && HasMatlab"}},
         "requirement HasMatlab; the nearest is m1, where HasMatlab is undefined"},
        {{{"Requirements", "Cpus >= 32"}}, "Cpus >= 32; the nearest is m3, where Cpus is 16"},
        {{{"Requirements", "Cpus < 2"}}, "the nearest is m1, where Cpus is 2"},
        {{{"Requirements", "CUDA >= 9"}}, "the nearest is m2, where CUDA is 7.5"},
        {{{"Requirements", "Cpus > 8 && CUDA > 7"}},
         "both the earlier clauses and the requirement CUDA > 7; the nearest is m3"},
        {{{"Requirements", "Licence"}},
         "no machine that matches it takes jobs now: m3 is drained: disk full"},
        {{{"RequestMemory", "524288"}}, "request_memory is 512 GiB, but the largest machine (m2) has 16 GiB"},
        {{{"RequestMemory", "10240"}, {"RequestCpus", "9"}},
         "the largest machine that meets its other requests (m3)"},
        {{{"RequestCpus", "\"two\""}}, "request_cpus does not evaluate to a number"},
    }));
    machine(1, 2);
    machine(2, 4, {{"CUDA", "7.5"}, {"Memory", "16384"}});
    machine(3, 16, {{"Licence", "true"}});
    machine(4, 64, {}, "bob");
    scheduler.close_machine(NodeId{3}, "drained: disk full");
    const job::BatchId id = submit(1, row.job);
    CHECK_THAT(reason(id), Contains(row.words));
    CHECK(scheduler.mismatch(id, now) == "job 1.0 will wait: " + reason(id));
    CHECK_FALSE(scheduler.starts_in({id, 0}, now));
}

TEST_CASE_METHOD(Pool, "the warning covers every shape of a batch", "[scheduler]") {
    machine(1, 4);
    CHECK_THAT(scheduler.mismatch(submit(9, {{"RequestCpus", "ProcId + 1"}}), now),
               Contains("job 1.4 will wait: request_cpus is 5"));
    CHECK(scheduler.mismatch(submit(4, {{"RequestCpus", "ProcId + 1"}}), now).empty());
}

TEST_CASE_METHOD(Pool, "the warning follows edits, and passes over jobs that have left", "[scheduler]") {
    machine(1, 4);
    const job::Attributes too_wide{{"RequestCpus", "5"}};
    const job::BatchId id = submit(6, too_wide);
    scheduler.reshape(id, 0, 2, four_cores);
    CHECK_THAT(scheduler.mismatch(id, now), Contains("job 1.2 will wait"));
    scheduler.set_waiting(id, 2, 6, false);
    CHECK(scheduler.mismatch(id, now).empty());
    scheduler.reshape(id, 1, 2, {{"RequestCpus", "9"}});
    CHECK_THAT(scheduler.mismatch(id, now), Contains("job 1.1 will wait: request_cpus is 9"));

    scheduler.set_waiting(id, 0, 6, false);  // as when all are held
    CHECK_THAT(scheduler.mismatch(id, now), Contains("job 1.1 will wait"));
    scheduler.reshape(id, 1, 6, four_cores);
    CHECK(scheduler.mismatch(id, now).empty());
}

TEST_CASE_METHOD(Pool, "prospects count the machines that each thing rules out, and say who is ahead",
                 "[scheduler]") {
    for (std::uint64_t id = 1; id <= 5; ++id)
        machine(id, id == 2 ? 1 : 2, {{"Fast", id == 1 ? "false" : "true"}});
    scheduler.close_machine(NodeId{3});
    const job::BatchId id = submit(10, {{"Requirements", "Fast && Memory > 1"}, {"RequestCpus", "2"}});
    REQUIRE(plan() == "45");
    CHECK(reason(id, 2) == "waiting for room on one of 2 machines for 2 cores and 7.8 GiB of memory");
    submit(7, {{"Requirements", "Fast && Cpus > 1"}}, "bob/eve");

    const api::Prospects prospects = scheduler.prospects({id, 5}, now);
    CHECK_THAT(prospects.reason, Contains("fair share: bob holds 0% of the pool against 57%"));
    CHECK(prospects.machines == 5);
    std::string hurdles;
    for (const api::Hurdle& each : prospects.hurdles)
        hurdles += fmt::format("{}: {} {}; ", each.what, each.rules_out, each.leaves);
    CHECK(hurdles ==
          "Fast: 1 4; Memory > 1: 0 4; request_cpus = 2: 1 3; is down, drained or benched: 1 2; has no room "
          "now: 2 0; ");
    REQUIRE(prospects.ahead.size() == 2);
    CHECK(prospects.ahead[0].person == "eve");
    CHECK(prospects.ahead[0].waiting == 7);
    CHECK(prospects.ahead[1].owner == "ada");
    CHECK(prospects.ahead[1].waiting == 3);
}

TEST_CASE_METHOD(Pool, "estimates come from run times or time limits, and not from nothing", "[scheduler]") {
    machine(1, 2);
    const bool states_limit = GENERATE(true, false);
    const job::BatchId id = submit(22, states_limit ? limited_to(1h) : job::Attributes{});
    plan();
    CHECK(scheduler.starts_in({id, 2}, now) == (states_limit ? std::optional<Millis>(1h) : std::nullopt));
    CHECK_FALSE(scheduler.ends_in(id, now));
    learn(id, 10min);
    now += 4min;
    CHECK(scheduler.starts_in({id, 2}, now) == 6min);
    CHECK(scheduler.starts_in({id, 12}, now) == 56min);
    CHECK(scheduler.ends_in(id, now) >= 106min);
    CHECK(scheduler.ends_in(id, now) <= 116min);
    CHECK(scheduler.starts_in({submit(1), 0}, now) == 106min);
    CHECK(scheduler.starts_in({submit(1, {}, "bob"), 0}, now) == 6min);
}

TEST_CASE("ranges hold what a plain set would", "[scheduler]") {
    std::mt19937 random(1);
    Ranges ranges;
    std::set<job::Proc> model;
    for (int step = 0; step < 2000; ++step) {
        const auto first = static_cast<job::Proc>(random() % 30),
                   end = static_cast<job::Proc>(first + 1 + random() % 6);
        const bool add = random() % 2 == 0;
        const job::Proc changed = add ? ranges.add(first, end) : ranges.erase(first, end);
        const std::size_t before = model.size();
        for (job::Proc proc = first; proc < end; ++proc)
            add ? void(model.insert(proc)) : void(model.erase(proc));

        std::set<job::Proc> held;
        for (Ranges copy = ranges; !copy.empty(); copy.erase(copy.front(), copy.front() + 1))
            held.insert(copy.front());
        REQUIRE(held == model);
        REQUIRE(model.size() == (add ? before + changed : before - changed));
    }
}
