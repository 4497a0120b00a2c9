#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include "base/process.hpp"
#include "tests/node/launcher/fixture.hpp"

namespace grid::launcher::test {
namespace {

constexpr const char* fill = "cat /dev/zero > big 2> /dev/null; ";
constexpr const char* announce_and_await_go = "echo up; until [ -e go ]; do sleep 0.01; done; ";

// In a mount namespace of its own.
bool shrink_var_tmp() {
    return unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
           mount("tmpfs", "/var/tmp", "tmpfs", 0, "size=8m,nr_inodes=200") == 0;
}

}  // namespace

TEST_CASE("on a small disk") {
    if (can_arrange_host()) CHECK(passes_in_child("[small-disk]", shrink_var_tmp));
}

TEST_CASE("an exit says whether a full disk may have spoilt it", "[.small-disk]") {
    struct Row {
        const char* name;
        std::string script;
        bool disk_full;
    };
    const auto row = GENERATE(values<Row>({
        {"a failure with room to spare", "head -c 4M /dev/zero > big; exit 1", false},
        {"success with a file cut short", std::string(fill) + "true", true},
        {"endless output", "yes", true},
        {"no inodes left", "seq 300 | xargs touch 2> /dev/null; true", true},
    }));
    CAPTURE(row.name);
    Node node;
    const Launch launch = node.shell(row.script);
    node.client->start(launch);
    CHECK(node.await_exit(launch.name).disk_full == row.disk_full);
    CHECK(folder_bytes(launch.folder) > 512 * kib);
}

TEST_CASE("a disk that was full for a while excuses a failure, and leaves a success alone", "[.small-disk]") {
    const int code = GENERATE(0, 1);
    Node node;
    const Launch bystander = node.shell(fmt::format("{} exit {}", announce_and_await_go, code));
    node.start_and_await_output(bystander);
    const std::string filler = node.folder + "/job-2";
    SECTION("by a job") { CHECK(node.run(node.shell(fill)).exit.disk_full); }
    SECTION("by somebody else") {
        const Fd file = open_file(filler, O_WRONLY | O_CREAT);
        CHECK_THROWS(write_all(file, std::string(8 * mib, 'x'), "the filler"));
        // Each trip to the launcher is a turn of its loop, and these take longer than its period.
        for (const Millis until = steady_now() + 200ms; steady_now() < until;) node.connect();
        node.connect();
        node.connect();
    }
    remove_folder(filler);
    Node::put(bystander, "go", "", 0644);
    CHECK(node.await_exit(bystander.name).disk_full == (code != 0));
}

TEST_CASE("the launcher keeps an exit that its journal has no room for", "[.small-disk]") {
    Node node;
    const Launch launch = node.shell(std::string(announce_and_await_go) + "exit 5");
    node.start_and_await_output(launch);
    const pid_t launcher = node.client->launcher_pid();
    const Fd filler = open_file(node.outer + "/filler", O_WRONLY | O_CREAT);
    CHECK_THROWS(write_all(filler, std::string(8 * mib, 'x'), "the filler"));
    // More records than fit in the journal's last page.
    for (int i = 0; i < 100; ++i) {
        const Launch refused{.name = fmt::format("{:0>200}", i)};
        node.client->start(refused);
        CHECK(node.await_exit(refused.name).machine_fault);
        node.client->forget(refused.name);
    }
    node.client.reset();
    Node::put(launch, "go", "", 0644);
    wait_until([&] { return read_file(fmt::format("/proc/{0}/task/{0}/children", launcher), kib).empty(); });

    node.connect();
    CHECK(node.client->launcher_pid() == launcher);
    CHECK(node.client->inherited().at(launch.name).value().code == 5);

    REQUIRE(ftruncate(filler.get(), 0) == 0);
    node.client.reset();
    REQUIRE(await_exit(launcher, 30s));
    node.connect();
    CHECK(node.client->inherited().size() == 1);
    CHECK(node.client->inherited().at(launch.name).value().code == 5);
}

}  // namespace grid::launcher::test
