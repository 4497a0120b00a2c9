// How a pool looks after its voters, its copies and its size.

#include "tests/sim/story.hpp"
#include "tests/support/catch.hpp"

namespace grid::sim {
namespace {

using store::EventKind;

Submission held_with_inputs() {
    return {
        .delivers = false, .program{.inputs = 1}, .input_bytes = 10 * kib, .attributes{{"JobStatus", "5"}}};
}

// Events are bounded by their number, answers by theirs, and use by its age.
std::size_t rows_of_batches(Machine& machine) {
    using store::StateKey;
    return std::ranges::count_if(
        store::keys_of(machine.node().replica().state(), ""), [](const std::string& key) {
            const auto kind = static_cast<StateKey>(key.front());
            return std::islower(key.front()) != 0 && kind != StateKey::event && kind != StateKey::answer &&
                   kind != StateKey::answer_order && kind != StateKey::use;
        });
}

}  // namespace

TEST_CASE("the pool keeps its majority when any one room of three is switched off") {
    // The first five to join are in one room.
    Story story({{1, "a"}, {1, "a"}, {1, "a"}, {1, "a"}, {1, "a"}, {1, "b"}, {1, "b"}, {1, "c"}});
    const std::string room = GENERATE("a", "b", "c");
    Machine* desk = nullptr;
    for (const auto& machine : story.pool.machines)
        machine->hardware().zone == room ? machine->cut_power() : void(desk = machine.get());
    story.world.run_for(10s);
    CHECK(story.wait(*desk, story.submit(*desk, {.count = 3})).succeeded == 3);
}

TEST_CASE("desktops hand their votes to machines that are always on") {
    std::vector<Hardware> hardware(6, 1);
    for (std::size_t i = 0; i < 3; ++i) hardware[i].desktop = true;
    Story story(hardware);
    Pool& pool = story.pool;
    CHECK(pool.coordinator()->node().replica().config().voters ==
          std::set{pool[3].id(), pool[4].id(), pool[5].id()});
}

TEST_CASE("a dead voter is replaced by a standby, and without one the pool does not shrink") {
    Story story({1, 1, 1, 1});
    Pool& pool = story.pool;
    const auto voters = [&] { return pool[0].node().replica().config().voters; };
    const auto kill_a_voter = [&] {
        std::set<NodeId> others = voters();
        others.erase(pool[0].id());
        const NodeId victim = *others.begin();
        pool.machine(victim).cut_power();
        story.world.run_for(2min);
        return victim;
    };
    const NodeId first = kill_a_voter();
    CHECK(!voters().contains(first));
    CHECK(pool.call(pool[0], api::Status{}).spare_voters == 1);
    const NodeId second = kill_a_voter();
    CHECK(voters().size() == 3);
    CHECK(voters().contains(second));
    CHECK(pool.call(pool[0], api::Status{}).spare_voters == 0);
}

TEST_CASE("pinned files outlast the loss of one holder after another") {
    Story story({1, 1, 1, 1, 1, 1, 1}, GENERATE(1, 2));
    Pool& pool = story.pool;
    const auto loss = GENERATE(&Machine::cut_power, &Machine::wipe, &Machine::damage_database);
    const auto batch = story.submit(pool[6], held_with_inputs());
    const auto result =
        story.submit(pool[6], {.key = "result", .delivers = false, .program{.stdout_bytes = 10 * kib}});
    story.wait(pool[6], result);

    std::vector<NodeId> holders = story.queue().inputs(batch).holders;
    std::ranges::copy(story.queue().pinned({{result, 0}, 1}).holders, std::back_inserter(holders));
    for (const NodeId holder : std::set(holders.begin(), holders.end())) {
        Machine& machine = pool.machine(holder);
        pool.history.pins.harmed(holder);
        (machine.*loss)();
        if (loss != &Machine::cut_power) machine.start();
        story.world.run_for(1min);
        pool.await([&] { return pool.history.pins.fewest_copies() == 2 ? "" : "a pin has one copy"; }, 1min);
    }
    Machine& desk = *pool.coordinator();
    pool.call(desk, api::Release{{.all = true}});
    CHECK(story.wait(desk, batch).succeeded == 1);
    CHECK(pool.call(desk, api::Logs{std::to_string(result)}).data.size() == 10 * kib);
}

TEST_CASE("a standby that is being removed is not made a voter") {
    // A third machine lets the pool grow from one voter to three, by way of two.
    const int delay = GENERATE(range(0, 150));
    const std::size_t standby = GENERATE(1, 2);
    World world(1);
    Pool pool(world, {1, 1, 1}, 2);
    const store::Replica& replica = pool[0].node().replica();
    pool.await([&] { return replica.config().contains(pool[1].id()) ? "" : "there is no standby"; });
    pool[2].start();
    pool.await([&] { return replica.config().contains(pool[2].id()) ? "" : "the third has not joined"; });
    world.run_for(Millis(delay));
    pool.call(pool[0], api::RemoveNode{pool[standby].name()});
    CHECK_FALSE(replica.config().voters.contains(pool[standby].id()));
}

TEST_CASE("a repeated submit does not make a home deliver a late group again") {
    Story story({1, 1, 1});
    Pool& pool = story.pool;
    Machine& home = pool[1];
    const auto records = [&] {
        return store::keys_of(home.database(), store::key(node::LocalKey::submission)).size();
    };
    const Submission submission;
    const auto batch = story.submit(home, submission);
    REQUIRE(records() == 1);
    story.wait(home, batch);
    pool.await([&] { return records() == 0 ? "" : "the home keeps its record"; });
    CHECK(story.submit(home, submission) == batch);
    CHECK(records() == 0);  // without one it refuses every group
}

TEST_CASE("late word of an old address does not cut a node off for good") {
    Story story({1, 1, 1, 1, 1}, GENERATE(range(1, 21)));
    Pool& pool = story.pool;
    // Each then takes others for down, and tells them its address.
    pool.network.weather = {.late = 100, .longest_delay = 30s};
    story.world.run_for(6s);
    pool.network.weather = {};
    for (const std::size_t index : {3, 4}) {
        pool[index].change_address();
        pool[index].start();
    }
    story.world.run_for(30s);
    story.submit(*pool.coordinator(), held_with_inputs());
    CHECK_NOTHROW(pool.await([&] { return pool.unsettled(); }));
}

TEST_CASE("a result that rots on its home while it waits is not delivered so") {
    Story story({0, 1, 1}, GENERATE(range(1, 11)));
    Machine& home = story.pool[0];
    constexpr std::size_t size = 100 * kib;
    const Submission submission{.program{.stdout_bytes = size}};
    const auto batch = story.submit(home, submission);
    story.await_start(batch);
    story.world.run_for(500ms);
    home.folders().full = true;
    story.world.run_for(10s);
    BlobDisk& disk = home.blob_disk();
    const auto copy =
        std::ranges::find_if(disk.files, [](const auto& entry) { return entry.second.data.size() == size; });
    REQUIRE(copy != disk.files.end());
    story.pool.history.pins.harmed(home.id());
    const std::uint64_t stamp = copy->second.stamp;
    disk.corrupt(copy->second);
    copy->second.stamp = stamp;
    home.folders().full = false;
    story.world.run_for(10s);
    CHECK(story.wait(home, batch).succeeded == 1);
    story.delivery(submission, batch, home).check_files();
}

TEST_CASE("a corrupt copy that nobody reads is found and replaced within days") {
    Story story({1, 1, 1});
    Pool& pool = story.pool;
    const auto batch = story.submit(pool[0], held_with_inputs());
    Machine& holder = pool.machine(story.queue().inputs(batch).holders.back());
    pool.history.pins.harmed(holder.id());
    BlobDisk::File& file = holder.blob_disk().files.begin()->second;
    const std::uint64_t stamp = file.stamp;
    holder.blob_disk().corrupt(file);
    file.stamp = stamp;  // as when the disk itself is at fault
    REQUIRE(pool.history.pins.fewest_copies() == 1);
    for (const auto& machine : pool.machines) machine->suspend(25h);
    story.world.run_for(25h);
    pool.await([&] { return pool.history.pins.fewest_copies() == 2 ? "" : "it is not repaired"; });
}

TEST_CASE("an input that is damaged while the others arrive never reaches the job") {
    std::vector<Hardware> hardware{0, 0, 0, 1};
    hardware.back().desktop = true;  // so that it holds no copy
    Story story(hardware);
    Pool& pool = story.pool;
    constexpr std::size_t size = 5 * kib;
    const auto batch = story.submit(pool[0], {.program{.inputs = 100}, .input_bytes = size});
    BlobDisk& disk = pool[3].blob_disk();
    const auto is_whole = [](const auto& entry) { return entry.second.data.size() == size; };
    for (int steps = 0; steps < 10'000 && std::ranges::none_of(disk.files, is_whole); ++steps)
        story.world.run_for(1ms);
    REQUIRE(std::ranges::any_of(disk.files, is_whole));
    for (const std::size_t peer : {0, 1, 2}) pool.network.cut(pool[peer].id(), pool[3].id(), 1s);
    story.world.run_for(500ms);
    REQUIRE(pool.history.count(batch, EventKind::started) == 0);
    pool.history.pins.harmed(pool[3].id());
    disk.corrupt(std::ranges::find_if(disk.files, is_whole)->second);
    CHECK(story.wait(pool[0], batch).succeeded == 1);
}

TEST_CASE("a repeated submit does not fail with a repair of its inputs that cannot succeed") {
    Story story({1, 1, 1, 1, 1});
    Pool& pool = story.pool;
    Machine& home = pool[4];
    const auto batch = story.submit(home, held_with_inputs());
    pool.machine(story.queue().inputs(batch).holders.back()).crash();
    pool.history.pins.harmed(home.id());
    for (auto& file : home.blob_disk().files) home.blob_disk().corrupt(file.second);
    story.world.run_for(GENERATE(range(1, 12)) * 1s);
    CHECK(story.submit(home, held_with_inputs()) == batch);
}

TEST_CASE("an owner over the quota can submit again once earlier inputs are let go") {
    Story story({1, 1, 1});
    Pool& pool = story.pool;
    pool.call(pool[0], api::Config{{{"quota", "1M"}}});
    Submission submission = held_with_inputs();
    submission.delivers = true;
    submission.input_bytes = 700 * kib;
    const auto first = story.submit(pool[1], submission);
    submission.key = "second";
    CHECK_THROWS_WITH(story.submit(pool[1], submission), Catch::Contains("700 KiB of the 1 MiB"));
    pool.call(pool[1], api::Release{{.all = true}});
    story.wait(pool[1], first);
    CHECK(story.submit(pool[1], submission) > first);
}

TEST_CASE("jobs wait while undelivered results fill their owner's quota") {
    Story story({1, 0, 0});
    Pool& pool = story.pool;
    pool.call(pool[0], api::Config{{{"quota", "1M"}}});
    pool[1].folders().full = true;
    const auto batch = story.submit(pool[1], {.count = 10, .program{.stdout_bytes = 400 * kib}});
    story.world.run_for(1min);
    const std::size_t finished = pool.history.count(batch, EventKind::finished);
    CHECK((finished >= 3 && finished <= 4));
    pool[1].folders().full = false;
    CHECK(story.wait(pool[1], batch).succeeded == 8);
    CHECK(story.queue().usage("ann") == 0);
}

TEST_CASE("failed jobs are retried days after their delivery, with inputs that are mended again") {
    Story story({1, 1, 1, 1, 1});
    Pool& pool = story.pool;
    const Submission submission{.count = 5, .program{.inputs = 1, .outputs = 1}, .input_bytes = 10 * kib};
    const auto batch = story.submit(pool[4], submission);
    const api::Retry retry{{{std::to_string(batch)}}};
    REQUIRE(story.wait(pool[4], batch).failed == 1);
    CHECK(story.queue().usage("ann") == 0);
    const auto let_pass = [&](Millis time) {
        for (const auto& machine : pool.machines) machine->skip_wall_clock(time);
        story.world.run_for(3min);
    };

    let_pass(6 * 24h);
    Machine& other_holder = pool.machine(story.queue().inputs(batch).holders.back());
    pool.history.pins.harmed(other_holder.id());
    other_holder.wipe();
    other_holder.start();
    pool.await([&] { return pool.unsettled(); });
    api::Retry too_large = retry;
    too_large.attributes["RequestCpus"] = "64";
    CHECK(pool.call(pool[1], too_large).changed == 1);
    pool.history.pins.add(store::submission_pin(batch), story.queue().inputs(batch), 0);
    pool.await([&] { return pool.history.pins.fewest_copies() == 2 ? "" : "the inputs have one copy"; });

    CHECK(pool.call(pool[1], api::Edit{{retry.ids, {{"RequestCpus", "1"}}}}).changed == 1);
    CHECK(story.wait(pool[4], batch).failed == 1);
    CHECK(story.queue().latest({batch, 4})->ordinal == 2);
    CHECK(story.delivery(submission, batch, pool[4]).check_user_log());
    story.delivery(submission, batch, pool[4]).check_files();

    let_pass(store::Queue::inputs_kept_for + 25h);
    CHECK_THROWS_WITH(pool.call(pool[1], retry), Catch::Contains("no longer has the inputs"));
    for (const auto& machine : pool.machines) {
        for (const node::LocalKey kind :
             {node::LocalKey::submission, node::LocalKey::journal, node::LocalKey::ended})
            CHECK(store::keys_of(machine->database(), store::key(kind)).empty());
        CHECK(store::keys_of(machine->database(), store::key(node::LocalKey::hold, batch, 0, 0)).empty());
    }
}

TEST_CASE("the state and the disks shrink back once ended batches are older than the history") {
    Story story({4, 4, 4});
    Pool& pool = story.pool;
    const auto unfetched = story.submit(pool[1], {.key = "unfetched", .delivers = false});
    story.wait(pool[1], unfetched);
    const std::size_t before = rows_of_batches(pool[2]);

    const auto large = story.submit(pool[1], {.key = "large", .count = 2500, .program{.run_time = 1h}});
    pool.call(pool[1], api::Remove{{{std::to_string(large)}}});
    story.wait(pool[1], large);
    const Submission small{.key = "small",
                           .count = 20,
                           .program{.inputs = 1, .stdout_bytes = 10 * kib},
                           .input_bytes = 10 * kib};
    story.wait(pool[1], story.submit(pool[1], small));
    REQUIRE(rows_of_batches(pool[2]) > before + 40);

    for (const auto& machine : pool.machines) machine->skip_wall_clock(89 * 24h);
    story.world.run_for(2min);
    CHECK(story.queue().batch(large));
    for (const auto& machine : pool.machines) machine->skip_wall_clock(2 * 24h);
    for (const auto& machine : pool.machines) {
        pool.await([&] {
            return rows_of_batches(*machine) == before ? "" : machine->name() + " has not forgotten";
        });
        CHECK(!machine->database().has_durably(store::key(node::LocalKey::hold)));
    }
    CHECK(pool.call(pool[2], api::History{}).jobs.size() == 1);
    CHECK(pool.call(pool[2], api::Logs{std::to_string(unfetched)}).data.size() == Program{}.stdout_bytes);
}

}  // namespace grid::sim
