#include <fcntl.h>
#include <sys/file.h>

#include <csignal>
#include <deque>

#include "node/launcher/journal.hpp"
#include "tests/node/launcher/fixture.hpp"

namespace grid::launcher::test {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

constexpr const char* sleeper = "echo up; exec sleep 600";
// Holds a lock from a process that has left the job's session.
constexpr const char* daemon_script =
    "setsid flock lock sh -c 'echo up; touch held; exec sleep 600' & until [ -e held ]; do sleep 0.01; done";

bool is_unlocked(const std::string& path) {
    return flock(open_file(path, O_RDONLY).get(), LOCK_EX | LOCK_NB) == 0;
}

void await_launcher_exit(const Node& node) {
    wait_until([&] { return is_unlocked(node.folder + "/launcher/launcher.lock"); });
}

// Keeps `at_once` jobs going, each with a folder of its own, and counts those that succeed.
int run_many(Node& node, int count, std::size_t at_once) {
    int succeeded = 0;
    std::deque<Launch> running;
    while (count > 0 || !running.empty()) {
        for (; count > 0 && running.size() < at_once; --count) {
            Launch& launch = running.emplace_back(node.command({"/bin/true"}));
            launch.limits = {.memory_bytes = gib, .processes = 4096, .cpus = 1};
            node.client->start(launch);
        }
        node.client->flush();
        const Exit exit = node.await_exit(running.front().name);
        if (exit.failure.empty() && exit.code == 0 && exit.signal == 0) ++succeeded;
        node.client->forget(running.front().name);
        remove_folder(running.front().folder);
        running.pop_front();
    }
    return succeeded;
}

}  // namespace

TEST_CASE("an exit has the job's status and usage", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    CHECK(node.run(node.shell("exit 137")).exit.code == 137);
    CHECK(node.run(node.shell("kill -SEGV $$")).exit.signal == SIGSEGV);
    const Exit exit = node.run(node.shell("dd if=/dev/zero of=/dev/null bs=40M count=1; true")).exit;
    CHECK(exit.peak_memory_bytes >= 40 * mib);
    CHECK(exit.user_time + exit.system_time > 0us);
    CHECK_FALSE(exit.killed);
}

TEST_CASE("no process outlives the job's main one", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    const Launch launch = node.shell(daemon_script);
    CHECK(node.run(launch).out == "up\n");
    CHECK(is_unlocked(AttemptPaths(launch.folder).job + "/lock"));
}

TEST_CASE("kill lets a job clean up", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    const Launch launch = node.shell("trap 'echo bye; exit 3' TERM; echo up; while :; do sleep 0.1; done");
    node.start_and_await_output(launch);
    node.client->kill(launch.name);
    const Exit exit = node.await_exit(launch.name);
    CHECK(exit.code == 3);
    CHECK(exit.killed);
    CHECK(Node::output(launch) == "up\nbye\n");

    const Launch unborn = node.shell(sleeper);
    node.client->start(unborn);
    node.client->kill(unborn.name);
    CHECK(node.await_exit(unborn.name).signal == SIGTERM);
}

TEST_CASE("kill does not wait for ever", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node({.after_sigterm = 20ms});
    const Launch launch = node.shell(std::string("trap '' TERM; ") + sleeper);
    node.start_and_await_output(launch);
    node.client->kill(launch.name);
    CHECK(node.await_exit(launch.name).signal == SIGKILL);
}

TEST_CASE("a start that hangs holds up no other job, and can be killed") {
    if (!sandboxes_work()) return;
    Node node({.after_sigterm = 0ms});
    Launch stuck = node.command({"true"});
    stuck.stdin_name = "fifo";
    REQUIRE(mkfifo((AttemptPaths(stuck.folder).job + "/fifo").c_str(), 0644) == 0);
    node.client->start(stuck);
    CHECK(node.run(node.shell("echo next")).out == "next\n");
    node.client->kill(stuck.name);
    CHECK(node.await_exit(stuck.name).signal == SIGKILL);
}

TEST_CASE("a restarted node adopts its jobs", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    const Launch done = node.shell("exit 4");
    const Launch forgotten = node.shell("true");
    const Launch running = node.shell("echo up; until [ -e go ]; do sleep 0.01; done; exit 5");
    node.run(done);
    node.run(forgotten);
    node.start_and_await_output(running);
    node.client->forget(forgotten.name);
    node.client->forget(running.name);
    const pid_t launcher = node.client->launcher_pid();

    node.connect();
    CHECK(node.client->launcher_pid() == launcher);
    CHECK(node.client->inherited().size() == 2);
    CHECK(node.client->inherited().at(done.name).value().code == 4);
    CHECK_FALSE(node.client->inherited().at(running.name));

    SECTION("and sees them end") {
        node.client->start(running);
        Node::put(running, "go", "", 0644);
        CHECK(node.await_exit(running.name).code == 5);
        CHECK(Node::output(running) == "up\n");
    }
    SECTION("even after the launcher has left for lack of work") {
        node.client.reset();
        Node::put(running, "go", "", 0644);
        await_launcher_exit(node);
        node.connect();
        CHECK(node.client->inherited().at(running.name).value().code == 5);
    }
}

TEST_CASE("jobs that the launcher ends or loses have no result", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node({.without_node = 20ms});
    const Launch launch = node.shell(std::string(daemon_script) + "; sleep 600");
    node.start_and_await_output(launch);
    std::string want;
    SECTION("the node stays away") {
        node.client.reset();
        want = "stayed away";
    }
    SECTION("the node stops") {
        node.client->stop();
        want = "node stopped";
    }
    SECTION("the launcher dies") {
        node.run(node.command({"true"}));  // a later turn, so the first job is in the journal
        ::kill(node.client->launcher_pid(), SIGKILL);
        CHECK_THROWS_WITH(node.await_exit(launch.name), Contains("launcher has exited"));
        want = "died with its launcher";
    }
    await_launcher_exit(node);
    wait_until([&] { return is_unlocked(AttemptPaths(launch.folder).job + "/lock"); });
    node.connect();
    const Exit exit = node.client->inherited().at(launch.name).value();
    CHECK_THAT(exit.failure, Contains(want));
    CHECK(exit.machine_fault);
}

TEST_CASE("the launcher takes nothing from the node") {
    if (!sandboxes_work()) return;
    const grid::test::TempFolder folder;
    Fd lock{open((folder / "lock").c_str(), O_CREAT | O_RDWR, 0600)};
    REQUIRE(flock(lock.get(), LOCK_EX) == 0);
    const auto handler = signal(SIGCHLD, SIG_IGN);
    Node node;
    signal(SIGCHLD, handler);
    lock = Fd{};
    CHECK(is_unlocked(folder / "lock"));
    CHECK(getsid(node.client->launcher_pid()) == node.client->launcher_pid());
    CHECK(node.run(node.shell("exit 6")).exit.code == 6);
}

TEST_CASE("a launcher that cannot start says why") {
    const grid::test::TempFolder folder;
    fs::create_directory(folder / "launcher.lock");
    CHECK_THROWS_WITH(Client(folder.path()), Contains("launcher.lock: Is a directory"));
}

TEST_CASE("a burst of jobs all finish", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    CHECK(run_many(node, 200, 100) == 200);
}

TEST_CASE("the journal stays small, and trusts neither a torn end nor another boot") {
    const grid::test::TempFolder folder;
    const std::string path = folder / "journal";
    Journal journal(path);
    journal.exited("kept", {.code = 7});
    for (int i = 0; i < 20'000; ++i) {
        journal.started("passing");
        journal.forget("passing");
        if (i % 100 == 0) journal.save();
    }
    journal.save();
    CHECK(fs::file_size(path) < 100 * kib);

    replace_file(path, read_file(path, mib) + std::string(9, '\0'), 0600);
    CHECK(Journal(path).jobs().size() == 1);
    CHECK(Journal(path).jobs().at("kept").value().code == 7);

    std::string content = read_file(path, mib);
    content[sizeof(std::uint32_t)] = '?';  // the boot id's first digit
    replace_file(path, content, 0600);
    CHECK(Journal(path).jobs().at("kept").value().machine_fault);
}

TEST_CASE("any folder that a job leaves can be removed", "[any-user]") {
    const grid::test::TempFolder outer;
    fs::create_directories(outer / "precious/inner");
    const AttemptPaths paths = prepare_folder(outer / "attempt", geteuid(), getegid());
    fs::create_symlink(outer / "precious", paths.home + "/link");
    Fd level = open_file(paths.job, O_RDONLY);
    // Deeper than the longest path.
    for (int depth = 0; depth < 1500; ++depth) {
        mkdirat(level.get(), "deep", 0700);
        Fd next{openat(level.get(), "deep", O_RDONLY)};
        fchmod(level.get(), depth % 3 == 0 ? 0 : 0500);
        level = std::move(next);
    }
    REQUIRE(level);
    level = Fd{};
    remove_folder(outer / "attempt");
    CHECK_FALSE(fs::exists(outer / "attempt"));
    CHECK_NOTHROW(remove_folder(outer / "attempt"));

    fs::create_symlink(outer / "precious", outer / "link");
    remove_folder(outer / "link");
    CHECK(fs::exists(outer / "precious/inner"));
}

TEST_CASE("jobs per second, with their folders", "[.speed]") {
    if (!sandboxes_work()) return;
    constexpr int count = 2000;
    const bool cgroups = GENERATE(false, true);
    for (const std::size_t at_once : {1, 8}) {
        Node node;
        if (!node.limit_with(cgroups)) return;
        const Millis began = steady_now();
        CHECK(run_many(node, count, at_once) == count);
        fmt::print("{}, {} at once: {} jobs/s\n", node.limiting.method, at_once,
                   count * 1000ms / (steady_now() - began));
    }
}

}  // namespace grid::launcher::test
