#include "node/coordinator/scheduler.hpp"

#include <random>
#include <set>

#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;
using Catch::Contains;

namespace {

struct Pool {
    Scheduler scheduler;
    job::BatchId batches = 0;
    std::vector<Scheduler::Choice> last;

    void machine(std::uint64_t id, int cpus, job::Attributes attributes = {},
                 const std::string& only_owner = "") {
        attributes.insert({{"Cpus", std::to_string(cpus)}, {"Memory", "8000"}, {"Disk", "1000"}});
        scheduler.set_machine(Machine::from(NodeId{id}, "m" + std::to_string(id), attributes, only_owner));
    }

    job::BatchId submit(job::Proc count, job::Attributes attributes = {}) {
        ++batches;
        scheduler.add_batch(batches, job::describe({count, std::move(attributes)}, batches, "ada"),
                            NodeId{1});
        scheduler.set_waiting(batches, 0, count, true);
        return batches;
    }

    // The machine of each choice, as digits.
    std::string plan() {
        last = scheduler.plan(1000, 0ms);
        std::string machines;
        for (const auto& choice : last) machines += std::to_string(static_cast<std::uint64_t>(choice.node));
        return machines;
    }

    void finish_last() {
        for (const auto& choice : last) scheduler.give_back(choice.node, choice.resources);
    }
};

}  // namespace

TEST_CASE_METHOD(Pool, "jobs spread over idle machines, whatever their size") {
    for (std::uint64_t id = 1; id <= 5; ++id) machine(id, id == 1 ? 64 : 2);
    submit(5);
    CHECK(plan() == "12345");
}

TEST_CASE_METHOD(Pool, "jobs that come one by one spread too") {
    for (std::uint64_t id = 1; id <= 3; ++id) machine(id, 4);
    for (const char* expected : {"1", "2", "3", "1"}) {
        submit(1);
        CHECK(plan() == expected);
        finish_last();
    }
}

TEST_CASE_METHOD(Pool, "a job goes where its requirements, rank and requests say") {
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

TEST_CASE_METHOD(Pool, "priority goes before age, and a job that cannot run blocks none") {
    machine(1, 1);
    submit(1, {{"RequestCpus", "2"}});
    submit(1);
    const job::BatchId urgent = submit(1, {{"JobPrio", "5"}});
    for (const job::BatchId expected : {urgent, job::BatchId{2}}) {
        REQUIRE(plan() == "1");
        CHECK(last[0].job.batch == expected);
        finish_last();
    }
    CHECK(plan().empty());
    machine(2, 2);
    CHECK(plan() == "2");
}

TEST_CASE_METHOD(Pool, "a waiting job says why") {
    const auto reason = [&](job::Attributes job) {
        return scheduler.wait_reason({submit(1, std::move(job)), 0}, 0ms);
    };
    machine(2, 64, {}, "bob");
    CHECK_THAT(reason({}), Contains("takes jobs of ada"));
    machine(1, 2);
    CHECK_THAT(reason({{"Requirements", "Cpus > 1 && HasMatlab"}}),
               Contains("meets the requirement HasMatlab"));
    CHECK_THAT(reason({{"RequestMemory", "524288"}}),
               Contains("request_memory is 512 GiB, but the largest machine (m1)"));
    CHECK_THAT(reason({{"RequestCpus", "\"two\""}}), Contains("request_cpus does not evaluate to a number"));
    CHECK_THAT(reason({}), Contains("room on m1"));
}

TEST_CASE_METHOD(Pool, "a fenced job waits for a machine that can freeze it") {
    machine(1, 4, {{"Desktop", "true"}});
    submit(1, {{"FreezeWhenCutOff", "false"}});
    const job::BatchId fenced = submit(1, {{"freezewhencutoff", "TRUE"}});
    CHECK(plan() == "1");
    CHECK_THAT(scheduler.wait_reason({fenced, 0}, 0ms),
               Contains("FreezeWhenCutOff") && Contains("may sleep"));

    Machine old = Machine::from(NodeId{2}, "m2", {{"Cpus", "4"}}, "");
    old.can_freeze = false;
    scheduler.set_machine(old);
    CHECK(plan().empty());
    CHECK_THAT(scheduler.wait_reason({fenced, 0}, 0ms), Contains("upgrade m2"));

    machine(3, 1, {{"Desktop", "false"}});
    CHECK(plan() == "3");
}

TEST_CASE_METHOD(Pool, "only a batch of short jobs is sent ahead, and not past an earlier job") {
    machine(1, 2);
    const job::BatchId id = submit(100);
    REQUIRE(plan() == "11");
    const bool is_short = GENERATE(true, false);
    const bool earlier_waits = GENERATE(true, false);
    if (earlier_waits) submit(1, {{"JobPrio", "1"}, {"RequestCpus", "2"}});
    for (int run = 0; run < 20; ++run) scheduler.observe_run(id, is_short ? 50ms : 200ms);
    scheduler.give_back(NodeId{1}, {});
    CHECK(plan() == (is_short && !earlier_waits ? "1111" : ""));
    CHECK(std::ranges::all_of(last, &Scheduler::Choice::ahead));
}

TEST_CASE("ranges hold what a plain set would") {
    std::mt19937 random(1);
    Ranges ranges;
    std::set<job::Proc> model;
    for (int step = 0; step < 2000; ++step) {
        const auto first = static_cast<job::Proc>(random() % 30),
                   end = static_cast<job::Proc>(first + 1 + random() % 6);
        const bool add = random() % 2 == 0;
        add ? ranges.add(first, end) : ranges.erase(first, end);
        for (job::Proc proc = first; proc < end; ++proc)
            add ? void(model.insert(proc)) : void(model.erase(proc));

        std::set<job::Proc> held;
        for (Ranges copy = ranges; !copy.empty(); copy.erase(copy.front(), copy.front() + 1))
            held.insert(copy.front());
        REQUIRE(held == model);
    }
}
