#include <fcntl.h>

#include <csignal>
#include <filesystem>

#include "base/process.hpp"
#include "node/launcher/cgroups.hpp"
#include "node/launcher/meters.hpp"
#include "tests/node/launcher/fixture.hpp"

namespace grid::launcher::test {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

// Takes so much memory, and keeps it for as long as `then` runs.
std::string holding(int megabytes, const std::string& then = "exec sleep 600") {
    return fmt::format("dd if=/dev/zero bs={}M count=1 2> /dev/null | {{ head -c 1 > /dev/null; {}; }}",
                       megabytes, then);
}

Launch limited(Node& node, const std::string& script, const Limits& limits) {
    Launch launch = node.shell(script);
    launch.limits = limits;
    return launch;
}

// Where the machine's usual mounts show a job's cgroup, given its /proc/self/cgroup.
fs::path cgroup_in(const std::string& table, const std::string& controller) {
    for (const std::string& line : split_list(table, "\n")) {
        const auto parts = split_list(line, ":");
        if (parts.size() == 3 && std::ranges::count(split_list(parts[1]), controller) > 0)
            return "/sys/fs/cgroup/" + controller + parts[2];
    }
    return "/sys/fs/cgroup" + std::string(trim(table.substr(table.find("0::") + 3)));
}

fs::path cgroup_of(Node& node, const std::string& script, const Limits& limits = {},
                   const std::string& controller = "memory") {
    return cgroup_in(node.run(limited(node, script + "; cat /proc/self/cgroup", limits)).out, controller);
}

void write_to(const fs::path& file, const std::string& text) {
    write_all(open_file(file, O_WRONLY), text, "a file");
}

void go_on(const Launch& launch) { Node::put(launch, "go", "", 0644); }
constexpr const char* await_go = "until [ -e go ]; do sleep 0.05; done";

}  // namespace

TEST_CASE("a job over its memory dies whole", "[limits][cgroups][any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    if (!node.limit_with(GENERATE(false, true))) return;
    const std::string script = GENERATE(as<std::string>(), holding(80), holding(25) + " & " + holding(25),
                                        "head -c 80M /dev/zero > /dev/shm/data");
    CAPTURE(node.limiting.method, script);
    const Outcome outcome =
        node.run(limited(node, "echo begun; " + script + "; sleep 600", {.memory_bytes = 40 * mib}));
    CHECK(outcome.exit.exceeded == Limit::memory);
    CHECK(outcome.exit.failure.empty());
    CHECK_FALSE(outcome.exit.machine_fault);
    CHECK(outcome.exit.signal == SIGKILL);
    CHECK(outcome.exit.peak_memory_bytes >= 40 * mib);
    CHECK(outcome.out == "begun\n");
    CHECK(node.run(limited(node, "kill -KILL $$", {.memory_bytes = gib})).exit.exceeded == Limit::none);
}

TEST_CASE("files and output are not memory", "[limits][cgroups][any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    if (!node.limit_with(GENERATE(false, true))) return;
    const Exit exit =
        node.run(limited(node, "dd if=/dev/zero of=/tmp/a bs=1M count=48 && dd if=/tmp/a bs=1M count=24",
                         {.memory_bytes = 20 * mib}))
            .exit;
    CHECK(exit.exceeded == Limit::none);
    CHECK((exit.code == 0 && exit.signal == 0));
    CHECK(exit.peak_memory_bytes < 15 * mib);
}

TEST_CASE("a running job's use is of all its processes", "[limits][cgroups][any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    if (!node.limit_with(GENERATE(false, true))) return;
    const Launch launch = limited(node,
                                  holding(30) + " & " + holding(30) + " & (while :; do :; done) & " +
                                      "head -c 3M /dev/zero > /tmp/data; " + await_go,
                                  {.memory_bytes = 100 * mib, .disk_bytes = gib});
    node.client->start(launch);
    const Usage& usage = node.usage[launch.name];
    wait_until([&] {
        node.read_events();
        return usage.peak_memory_bytes >= 60 * mib && usage.user_time >= 200ms &&
               usage.peak_disk_bytes >= 3 * mib;
    });
    go_on(launch);
    const Exit exit = node.await_exit(launch.name);
    CHECK(exit.exceeded == Limit::none);
    CHECK(exit.peak_memory_bytes / mib == Approx(65).margin(10));
    CHECK(exit.peak_disk_bytes / mib == 3);
    CHECK(exit.user_time >= 150ms);

    const Exit next = node.run(limited(node, "sleep 0.1", {.memory_bytes = 100 * mib})).exit;
    CHECK(next.peak_memory_bytes < 20 * mib);
    CHECK(next.user_time < exit.user_time);
}

TEST_CASE("pages that forked processes share count once", "[limits][cgroups][any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    if (!node.limit_with(GENERATE(false, true))) return;
    const std::string script =
        "text=$(head -c 8M /dev/zero | tr '\\0' a); for i in 1 2 3 4 5 6 7 8 9; do (sleep 0.5; :) & done; "
        "wait";
    CHECK(node.run(limited(node, script, {.memory_bytes = 64 * mib})).exit.exceeded == Limit::none);
}

TEST_CASE("a job cannot keep more processes than its limit", "[limits][cgroups][any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    const bool cgroups = GENERATE(false, true);
    if (!node.limit_with(cgroups)) return;
    const auto start = [&](int count, const char* then) {
        const std::string script = fmt::format("for i in $(seq {}); do sleep 600 & done; {}", count, then);
        return node.run(limited(node, script, {.processes = 10}));
    };
    CHECK(start(8, "sleep 0.1").err.empty());
    const Outcome outcome = start(20, "wait");
    if (cgroups || geteuid() != 0) {
        CHECK_THAT(outcome.err, Contains("fork"));
    } else {
        CHECK(outcome.exit.exceeded == Limit::processes);
    }
}

TEST_CASE("the kernel would kill a job before its init", "[limits][any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    const std::string own = read_file("/proc/self/oom_score_adj", kib);
    const std::string script = fmt::format(
        "until [ $(cat /proc/1/oom_score_adj) = {} ]; do sleep 0.01; done; cat /proc/self/oom_score_adj",
        trim(own));
    CHECK(node.run(node.shell(script)).out == "1000\n");
}

TEST_CASE("a job's disk is all that it writes", "[limits][any-user]") {
    if (!sandboxes_work()) return;
    struct Row {
        const char* script;
        Limit want;
    };
    const auto row = GENERATE(values<Row>({
        {"mkdir -p a/b; head -c 3M /dev/zero > a/b/data; sleep 600", Limit::disk},
        {"for to in data /tmp/data ~/data; do head -c 800K /dev/zero > $to; done; sleep 600", Limit::disk},
        {"yes", Limit::disk},
        {"head -c 3M /dev/zero > data", Limit::disk},
        {"head -c 1500K /dev/zero > a; ln a b; ln -s /usr c; truncate -s 1G sparse", Limit::none},
    }));
    CAPTURE(row.script);
    Node node;
    const Exit exit = node.run(limited(node, row.script, {.disk_bytes = 2 * mib})).exit;
    CHECK(exit.exceeded == row.want);
    CHECK((exit.peak_disk_bytes > 2 * mib) == (row.want == Limit::disk));
}

TEST_CASE("a folder is walked a little at a time", "[limits]") {
    const grid::test::TempFolder outer;
    const AttemptPaths paths = prepare_folder(outer / "attempt", geteuid(), getegid());
    for (int i = 0; i < 3000; ++i)
        write_all(open_file(fmt::format("{}/{}", paths.job, i), O_WRONLY | O_CREAT), "x", "");
    FolderWalk walk(outer / "attempt");
    walk.restart();
    REQUIRE(walk.advance(Millis::max()));
    const std::uint64_t whole = walk.bytes();
    walk.restart();
    int slices = 1;
    while (!walk.advance(steady_now())) ++slices;
    CHECK(slices > 1);
    CHECK(walk.bytes() == whole);
    CHECK(whole >= 3000);
}

TEST_CASE("a job out of time is asked to end, and then killed", "[limits][any-user]") {
    if (!sandboxes_work()) return;
    Node node({.after_sigterm = 1s});
    const Outcome polite =
        node.run(limited(node, "trap 'echo saved; exit' TERM; sleep 600 & wait", {.time = 1s}));
    CHECK(polite.exit.exceeded == Limit::time);
    CHECK(polite.exit.wall_time >= 1s);
    CHECK(polite.out == "saved\n");
    const Exit deaf = node.run(limited(node, "trap '' TERM; sleep 600", {.time = 1s})).exit;
    CHECK(deaf.exceeded == Limit::time);
    CHECK(deaf.signal == SIGKILL);
}

TEST_CASE("time spent frozen is not run time", "[limits]") {
    if (!sandboxes_work()) return;
    Node node;
    Launch launch = limited(node, "sleep 600", {.time = 1500ms});
    launch.run_until = steady_now() + 1s;
    node.client->start(launch);
    wait_until([&] { return node.read_events(), node.frozen.contains(launch.name); });
    const Millis frozen_at = steady_now();
    wait_until([&] { return steady_now() > frozen_at + 1s; });
    node.client->extend(launch.name, steady_now() + 1h);
    const Exit exit = node.await_exit(launch.name);
    CHECK(exit.exceeded == Limit::time);
    CHECK(exit.wall_time >= 2400ms);
}

TEST_CASE("limits hold without a node", "[limits][cgroups]") {
    if (!sandboxes_work()) return;
    Node node;
    if (!node.limit_with(GENERATE(false, true))) return;
    const Launch launch =
        limited(node, fmt::format("echo up; {}; {}", await_go, holding(80)), {.memory_bytes = 40 * mib});
    node.start_and_await_output(launch);
    const pid_t launcher = node.client->launcher_pid();
    node.client.reset();
    go_on(launch);
    // It leaves once it has neither a node nor a job.
    REQUIRE(await_exit(launcher, 1min));
    node.connect();
    CHECK(node.client->inherited().at(launch.name).value().exceeded == Limit::memory);
}

TEST_CASE("a kill for a limit above the job's is the machine's fault", "[limits][cgroups]") {
    if (!sandboxes_work()) return;
    Node node;
    if (!node.limit_with(true)) return;
    const fs::path all_jobs = cgroup_of(node, "true").parent_path();
    REQUIRE_THAT(all_jobs.filename(), Catch::StartsWith("grid-jobs-"));
    if (node.limiting.method == "cgroup2") {
        write_to(all_jobs / "memory.max", "40M");
        write_to(all_jobs / "memory.swap.max", "0");
    } else {
        write_to(all_jobs / "memory.limit_in_bytes", "40M");
        if (fs::exists(all_jobs / "memory.memsw.limit_in_bytes"))
            write_to(all_jobs / "memory.memsw.limit_in_bytes", "40M");
    }
    // Its page cache keeps it at its own limit.
    const Launch bystander = limited(node,
                                     "dd if=/dev/zero of=data bs=64K count=256 conv=fsync; echo full; until "
                                     "[ -e go ]; do cat data > /dev/null; done",
                                     {.memory_bytes = 12 * mib});
    node.start_and_await_output(bystander);
    const Exit exit = node.run(limited(node, holding(80), {.memory_bytes = 200 * mib})).exit;
    go_on(bystander);
    CHECK(node.await_exit(bystander.name).exceeded == Limit::none);
    CHECK(exit.machine_fault);
    CHECK(exit.exceeded == Limit::none);
    CHECK_THAT(exit.failure, Contains("within its limit"));
}

TEST_CASE("a cgroup is used again only while it is clean", "[limits][cgroups]") {
    if (!sandboxes_work()) return;
    Node node;
    if (!node.limit_with(true)) return;
    std::set<fs::path> used;
    for (const std::uint64_t megabytes : {100, 200, 0, 64, 100, 0, 300, 100})
        used.insert(cgroup_of(node, "true", {.memory_bytes = megabytes * mib}));
    CHECK(used.size() < 8);
    CHECK(node.run(limited(node, holding(120, "true"), {.memory_bytes = 200 * mib})).exit.exceeded ==
          Limit::none);
    CHECK(node.run(limited(node, holding(120), {.memory_bytes = 64 * mib})).exit.exceeded == Limit::memory);

    const fs::path with_cache = cgroup_of(node, "head -c 20M /dev/zero > data");
    wait_until([&] { return !fs::exists(with_cache); });
}

TEST_CASE("spare cgroups follow present need, not the highest ever", "[limits][cgroups]") {
    if (!sandboxes_work() || !Node().limit_with(true)) return;
    Cgroups cgroups;
    std::set<fs::path> made;
    Millis now = 1h;
    const auto run_at_once = [&](int jobs, const Limits& limits) {
        std::vector<Cgroup> lent;
        for (int job = 0; job < jobs; ++job) made.insert(lent.emplace_back(cgroups.lend(limits)).path.memory);
        for (Cgroup& cgroup : lent) cgroups.take_back(std::move(cgroup), now);
    };
    const auto left_after = [&](Millis span, int jobs, const Limits& limits = {}) {
        for (const Millis end = now + span; now < end; now += 1s) {
            run_at_once(jobs, limits);
            cgroups.tidy(now);
        }
        return std::ranges::count_if(made, [](const fs::path& folder) { return fs::exists(folder); });
    };
    run_at_once(10, {});
    CHECK(left_after(50s, 3) == 10);
    CHECK(left_after(30s, 3) == 3);
    CHECK(made.size() == 10);
    CHECK(left_after(5s, 2, {.memory_bytes = 16 * mib}) == 3);
    CHECK(left_after(2min, 0) == 1);
}

TEST_CASE("a job's cores weigh its share of the processor", "[limits][cgroups]") {
    if (!sandboxes_work()) return;
    Node node;
    if (!node.limit_with(true)) return;
    const char* file = node.limiting.method == "cgroup2" ? "cpu.weight" : "cpu.shares";
    const auto weight = [&](std::uint32_t cpus) {
        const Launch launch = limited(node, "cat /proc/self/cgroup; exec sleep 600", {.cpus = cpus});
        node.start_and_await_output(launch);
        return std::stoi(read_file(cgroup_in(Node::output(launch), "cpu") / file, kib));
    };
    CHECK(weight(3) == 3 * weight(1));
}

TEST_CASE("launchers remove their cgroups, and those of the dead, but no other's", "[limits][cgroups]") {
    if (!sandboxes_work()) return;
    std::optional<Node> first(std::in_place);
    Node neighbour;
    if (!first->limit_with(true) || !neighbour.limit_with(true)) return;
    const fs::path neighbours = cgroup_of(neighbour, "true").parent_path();
    const Launch launch = first->shell("cat /proc/self/cgroup; exec sleep 600");
    first->start_and_await_output(launch);
    const fs::path crashed = cgroup_in(Node::output(launch), "memory").parent_path();
    CHECK(crashed != neighbours);

    kill(first->client->launcher_pid(), SIGKILL);
    first->connect();
    REQUIRE(first->limit_with(true));
    const fs::path restarted = cgroup_of(*first, "true").parent_path();
    wait_until([&] { return !fs::exists(crashed); });
    first.reset();
    wait_until([&] { return !fs::exists(restarted); });
    CHECK(fs::exists(neighbours));
}

}  // namespace grid::launcher::test
