#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "node/launcher/protocol.hpp"
#include "tests/node/launcher/fixture.hpp"

namespace grid::launcher::test {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

// The writer has left the job's session, so a signal to the job's group would miss it.
constexpr const char* writer =
    "trap 'touch bye; exit' TERM; setsid sh -c 'while :; do echo >> ticks; sleep 0.01; done' & "
    "until [ -s ticks ]; do sleep 0.01; done; echo up; until [ -e go ]; do sleep 0.01; done";

// A job that has begun, with a deadline soon after. A busy machine gets more time until that works.
Launch start_fenced(Node& node, const std::string& script) {
    for (Millis time = 200ms;; time *= 2) {
        Launch launch = node.shell(script);
        launch.run_until = steady_now() + time;
        node.client->start(launch);
        node.client->flush();
        wait_until([&] { return !Node::output(launch).empty() || steady_now() > *launch.run_until; });
        if (!Node::output(launch).empty()) return launch;
        node.client->kill(launch.name);
        node.await_exit(launch.name);
    }
}

std::string in_folder(const Launch& launch, const char* name) {
    return AttemptPaths(launch.folder).job + '/' + name;
}

// The kernel's letter for each of the job's processes. Its init hides its working directory.
std::string process_states(const Launch& launch) {
    std::string states;
    for (const auto& process : fs::directory_iterator("/proc")) {
        std::error_code gone;
        if (!fs::equivalent(process.path() / "cwd", AttemptPaths(launch.folder).job, gone)) continue;
        try {
            const std::string stat = read_file(process.path() / "stat", mib);
            if (stat.find("(grid-init)") == std::string::npos) states += stat.at(stat.rfind(')') + 2);
        } catch (const Error&) {
            // It has ended.
        }
    }
    return states;
}

// A shell whose child was stopped between vfork and exec waits for it in state D.
void await_frozen(const Launch& launch) {
    wait_until([&] {
        const std::string states = process_states(launch);
        return std::ranges::count(states, 'T') >= 2 && states.find_first_not_of("TD") == std::string::npos;
    });
}

}  // namespace

TEST_CASE("a job freezes at its deadline, and a later one thaws it", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    const Launch launch = start_fenced(node, writer);
    SECTION("with its node") {
        wait_until([&] {
            node.read_events();
            return node.frozen.contains(launch.name);
        });
    }
    SECTION("without its node") {
        node.client.reset();
        await_frozen(launch);
        node.connect();
    }
    SECTION("while its launcher stands still") {
        ::kill(node.client->launcher_pid(), SIGSTOP);
        await_frozen(launch);
        ::kill(node.client->launcher_pid(), SIGCONT);
    }
    CHECK(steady_now() >= *launch.run_until);
    await_frozen(launch);
    const auto ticks = fs::file_size(in_folder(launch, "ticks"));

    node.client->extend(launch.name, steady_now());  // too late
    CHECK(node.run(node.shell("sleep 0.1")).exit.code == 0);
    CHECK(node.thawed.empty());
    CHECK(fs::file_size(in_folder(launch, "ticks")) == ticks);

    node.client->extend(launch.name, steady_now() + 1h);
    node.client->extend(launch.name, *launch.run_until);  // overtaken on the way
    node.client->flush();
    wait_until([&] { return fs::file_size(in_folder(launch, "ticks")) > ticks + 2; });
    Node::put(launch, "go", "", 0644);
    const Exit exit = node.await_exit(launch.name);
    CHECK((exit.code == 0 && exit.signal == 0 && exit.failure.empty()));
    CHECK(node.thawed.contains(launch.name));
}

TEST_CASE("a frozen job dies at once, without running again", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node({.after_sigterm = 1h});
    const Launch launch = start_fenced(node, writer);
    await_frozen(launch);
    const auto ticks = fs::file_size(in_folder(launch, "ticks"));
    node.client->kill(launch.name);
    node.client->extend(launch.name, steady_now() + 1h);
    CHECK(node.await_exit(launch.name).signal == SIGKILL);
    CHECK_FALSE(fs::exists(in_folder(launch, "bye")));
    CHECK(fs::file_size(in_folder(launch, "ticks")) == ticks);
}

TEST_CASE("a fenced job may clean up, but not past its deadline", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node({.after_sigterm = 1h});
    Launch polite = node.shell(writer);
    polite.run_until = steady_now() + 1h;
    node.start_and_await_output(polite);
    node.client->kill(polite.name);
    CHECK(node.await_exit(polite.name).signal == 0);
    CHECK(fs::exists(in_folder(polite, "bye")));

    const Launch deaf = start_fenced(node, "trap '' TERM; echo up; exec sleep 600");
    node.client->kill(deaf.name);
    CHECK(node.await_exit(deaf.name).signal == SIGKILL);
}

TEST_CASE("a job whose deadline has passed does not start", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    Launch launch = node.shell("echo ran");
    launch.run_until = steady_now();
    const Outcome outcome = node.run(launch);
    CHECK(outcome.out.empty());
    CHECK(outcome.exit.machine_fault);
    CHECK_THAT(outcome.exit.failure, Contains("lease ran out"));
}

TEST_CASE("a launcher that cannot freeze is sent nothing that it would misread") {
    const grid::test::TempFolder folder;
    const Fd opened = open_file(folder.path(), O_PATH);
    const sockaddr_un address = socket_address(opened);
    const Fd listener{socket(AF_UNIX, SOCK_STREAM, 0)};
    REQUIRE(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
    REQUIRE(listen(listener.get(), 1) == 0);
    std::string received;
    std::thread old_launcher([&] {
        const Fd node{accept(listener.get(), nullptr, nullptr)};
        write_all(node, frame("\x93\xc0\x01\x80"), "the greeting");  // no error, pid 1, no jobs
        received = read_up_to(node, mib, "the requests");
    });
    {
        Client client(folder.path());
        CHECK_FALSE(client.can_freeze());
        CHECK_THROWS_WITH(client.start({.name = "fenced", .run_until = 1h}), Contains("too old"));
        client.extend("adopted", 1h);
        client.kill("adopted");
    }
    old_launcher.join();
    CHECK(received == frame(encode(Request{Kill{"adopted"}})));
}

}  // namespace grid::launcher::test
