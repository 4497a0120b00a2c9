// Stories that random faults, which all mend soon, seldom tell.

#include "store/records.hpp"
#include "tests/sim/story.hpp"
#include "tests/support/catch.hpp"

namespace grid::sim {

using store::EventKind;

TEST_CASE("a batch whose inputs are all on machines that are down waits for one, and lets others by") {
    Story story({1, 1, 1, 1, 1});
    Pool& pool = story.pool;
    const auto stranded = story.submit(pool[GENERATE(0, 4)], {.key = "stranded",
                                                              .delivers = false,
                                                              .count = 20,
                                                              .program{.inputs = 1},
                                                              .input_bytes = 10 * kib,
                                                              .attributes{{"JobStatus", "5"}}});
    const std::vector<NodeId> holders = story.queue().inputs(stranded).holders;
    REQUIRE(holders.size() == 2);
    Machine& desk = *story.crash(holders).front();
    pool.call(desk, api::Release{{.all = true}});

    CHECK(story.wait(desk, story.submit(desk, {.key = "later", .count = 5})).failed == 1);
    CHECK(pool.history.count(stranded, EventKind::requeued) == 0);
    const api::JobPage page = pool.call(desk, api::Jobs{});
    for (const NodeId holder : holders)
        CHECK_THAT(*page.jobs.at(0).at("WaitReason").get<std::string>(),
                   Catch::Contains(pool.machine(holder).name()));

    pool.call(desk, api::Remove{{{store::JobId{stranded, 0}.text()}}});
    pool.machine(holders.back()).start();
    const api::Wait::Reply end = story.wait(desk, stranded);
    CHECK(end.succeeded + end.failed == 19);
}

TEST_CASE("a lone copy of the inputs gets a second, which then serves in its place") {
    Story story({0, 1});
    Pool& pool = story.pool;
    story.crash({pool[1].id()});
    const auto batch = story.submit(
        pool[0], {.program{.inputs = 1}, .input_bytes = 10 * kib, .attributes{{"JobStatus", "5"}}});
    CHECK(story.queue().inputs(batch).holders.size() == 1);
    pool[1].start();
    pool.await([&] { return story.queue().inputs(batch).holders.size() == 2 ? "" : "there is one copy"; });

    pool[0].leave();
    story.world.run_for(20s);
    pool.call(pool[1], api::Release{{.all = true}});
    CHECK(story.wait(pool[1], batch).succeeded == 1);
}

TEST_CASE("a job that ends while its node is away is not run again") {
    Story story({0, 1, 0});
    const auto batch = story.submit(story.pool[0], {.program{.run_time = 5s}});
    story.await_start(batch);
    story.pool[1].crash();
    story.world.run_for(10s);
    story.pool[1].start();
    CHECK(story.wait(story.pool[0], batch).succeeded == 1);
    CHECK(story.pool.history.count(batch, EventKind::started) == 1);
}

TEST_CASE("a result outlasts its worker while the home is away") {
    Story story({0, 0, 0, 1, 0});
    Pool& pool = story.pool;
    const Submission submission{.program{.run_time = 40s, .outputs = 1, .output_bytes = 3 * mib}};
    const auto batch = story.submit(pool[4], submission);
    pool[4].cut_power();
    story.wait(pool[0], batch);
    pool[3].cut_power();
    pool[4].start();
    CHECK(story.wait(pool[4], batch).succeeded == 1);
    story.delivery(submission, batch, pool[4]).check_files();
    CHECK_NOTHROW(story.world.run_for(0ms));
}

TEST_CASE("the pool goes on without a coordinator that has left for good") {
    Story story(std::vector<Hardware>(GENERATE(2, 3, 4, 6), 1));
    Pool& pool = story.pool;
    const auto batch = story.submit(pool[1], {.count = 4, .program{.run_time = 10s}});
    story.await_start(batch);
    pool[0].leave();
    pool.await([&] { return pool[0].up() ? "it still hands over" : ""; }, 3s);
    CHECK(story.wait(pool[1], batch).succeeded == 4);
}

TEST_CASE("every job of a large batch gets its entries in the user log") {
    Story story({1});
    Machine& home = story.pool[0];
    const Submission submission{.count = 2500, .program{.run_time = 1h}};
    const auto batch = story.submit(home, submission);
    CHECK(story.pool.call(home, api::Hold{{.all = true}}).changed == 2500);
    CHECK(story.pool.call(home, api::Remove{{.all = true}}).changed == 2500);
    CHECK(story.wait(home, batch).removed == 2500);
    CHECK(story.delivery(submission, batch, home).check_user_log());
}

TEST_CASE("a coordinator that was suspended does not blame its workers for the silence") {
    Story story({1});
    const auto batch = story.submit(story.pool[0], {.program{.run_time = 150s}});
    story.await_start(batch);
    story.pool[0].pause(1min);
    CHECK(story.wait(story.pool[0], batch).succeeded == 1);
    CHECK(story.pool.history.count(batch, EventKind::started) == 1);
}

TEST_CASE("a result gets home by way of a third machine if its worker cannot reach the home") {
    Story story({0, 1, 0});
    Pool& pool = story.pool;
    pool.network.cut(pool[1].id(), pool[2].id(), for_good);
    const auto batch = story.submit(pool[2], {.program{.stdout_bytes = 10 * kib}});
    CHECK(story.wait(pool[2], batch).succeeded == 1);
    CHECK(story.queue().pinned({{batch, 0}, 1}).holders == std::vector{pool[1].id(), pool[0].id()});
}

TEST_CASE("jobs move away from a worker that reports but does not hear its orders") {
    Story story({1, 1, 1, 1});
    Pool& pool = story.pool;
    for (const auto& machine : pool.machines) {
        if (!pool[0].node().replica().config().voters.contains(machine->id()))
            pool.network.cut(pool[0].id(), machine->id(), for_good);
    }
    CHECK(story.wait(pool[0], story.submit(pool[0], {.count = 4})).succeeded == 4);
}

TEST_CASE("a fenced job that is held and released waits for its lease, even under a new coordinator") {
    Story story({0, 0, 0, 1, 1});
    Pool& pool = story.pool;
    const auto batch = story.submit(pool[1], {.program{.run_time = 100s, .fenced = true}});
    story.await_start(batch);
    pool.machine(story.queue().latest({batch, 0})->placements.front().node).crash();
    const bool held_first = GENERATE(true, false);
    if (held_first) pool.call(pool[1], api::Hold{{.all = true}});
    pool[0].crash();
    if (!held_first) pool.call(pool[1], api::Hold{{.all = true}});
    pool.call(pool[1], api::Release{{.all = true}});
    story.world.run_for(1min);
    CHECK(pool.history.count(batch, EventKind::started) == 2);
}

TEST_CASE("a restarted node starts nothing on the cores of a job that it has yet to stop") {
    Story story({0, 1, 0}, GENERATE(1, 2, 3, 4));
    Pool& pool = story.pool;
    const auto old = story.submit(pool[0], {.key = "old", .program{.run_time = 1h}});
    story.await_start(old);
    pool[1].crash();
    pool.call(pool[0], api::Remove{{.all = true}});
    const auto next = story.submit(pool[0], {.key = "next"});
    pool[1].start();
    CHECK(story.wait(pool[0], next).succeeded == 1);
}

TEST_CASE("asking for output whose holders are known to be down fails soon") {
    Story story({1, 1, 1, 1, 1});
    Pool& pool = story.pool;
    const auto batch =
        story.submit(pool[4], {.delivers = false, .program{.stdout_bytes = store::chunk_bytes}});
    story.wait(pool[4], batch);
    Machine& desk = *story.crash(story.queue().pinned({{batch, 0}, 1}).holders).front();

    const Millis asked_at = story.world.now();
    CHECK_THROWS_WITH(pool.call(desk, api::Logs{std::to_string(batch)}),
                      Catch::Contains("no machine that answers"));
    CHECK(story.world.now() - asked_at < 20s);
}

TEST_CASE("a delivered batch does not depend on another batch to flush the user log that they share") {
    Story story({1}, GENERATE(1, 2, 3, 4));
    Machine& home = story.pool[0];
    // The first batch makes the log and appends to it, but can never flush it.
    home.folders().interrupts = [after_append = false](const node::Step& step) mutable {
        const auto* append = std::get_if<node::step::Append>(&step);
        return std::exchange(after_append, append != nullptr && append->text.starts_with("000 (001."));
    };
    story.submit(home, {.key = "first", .shares_log = true});
    story.world.run_for(5s);
    const Submission second{.key = "second", .shares_log = true};
    const auto batch = story.submit(home, second);
    story.wait(home, batch);

    home.cut_power();
    CHECK(story.delivery(second, batch, home).check_user_log());
}

TEST_CASE("a gang starts without waiting for a repeat, in whatever order its members hear of it") {
    const int seed = GENERATE(range(1, 21));
    CAPTURE(seed);
    Story story({1, 1, 1, 1, 1}, static_cast<std::uint64_t>(seed));
    story.pool.network.weather = {.late = 30, .longest_delay = 50ms};
    const auto batch = story.submit(story.pool[0], {.machines = 5, .attributes{{"RequestMemory", "100"}}});
    const Millis accepted = story.world.now();
    story.await_start(batch);
    CHECK((story.world.now() - accepted) / 1ms < 800);
}

TEST_CASE("a member whose machine has forgotten its rank still has its own logs") {
    Story story({0, 1, 1});
    Pool& pool = story.pool;
    const Submission gang{.program{.run_time = 1h}, .machines = 2, .attributes{{"RequestMemory", "100"}}};
    const store::JobId job{story.submit(pool[0], gang), 0};
    story.await_start(job.batch);
    story.world.run_for(1s);
    const store::Attempt attempt = *story.queue().latest(job);
    Machine& second = pool.machine(attempt.placements[1].node);
    second.crash();
    for (const std::string& key : store::keys_of(second.database(), store::key(node::LocalKey::seat)))
        second.database().erase(key);
    pool.call(pool[0], api::Remove{{{job.text()}}});
    second.start();
    story.world.run_for(1min);
    for (const std::uint32_t rank : {0, 1})
        CHECK(pool.call(pool[0], api::Logs{.id = job.text(), .rank = rank}).data ==
              gang.program.printed({job, attempt.number}, rank));
}

}  // namespace grid::sim
