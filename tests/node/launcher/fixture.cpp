#include "tests/node/launcher/fixture.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>

namespace grid::launcher::test {
namespace {

// Catch2 owns main, so the launcher gets in ahead of it. glibc passes main's arguments to constructors.
[[gnu::constructor]] void become_launcher_if_asked(int argc, char** argv) {
    if (argc > 1 && argv[1] == command) _exit(run(argc, argv));
}

bool exits_cleanly(pid_t child) {
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0;
}

// Asks the kernel, not probe(), so that a bug in the launcher fails the tests instead of skipping them.
bool namespaces_work() {
    const pid_t child = fork();
    if (child != 0) return exits_cleanly(child);
    if (unshare(CLONE_NEWNS | CLONE_NEWPID | (geteuid() == 0 ? 0 : CLONE_NEWUSER)) != 0) _exit(1);
    if (const pid_t init = fork(); init != 0) _exit(exits_cleanly(init) ? 0 : 1);
    if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) _exit(1);
    _exit(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) == 0 ? 0 : 1);
}

}  // namespace

bool sandboxes_work() {
    static const bool work = namespaces_work();
    if (!work) WARN("skipped: this user may not make namespaces here");
    return work;
}

bool can_arrange_host() {
    if (geteuid() != 0) WARN("skipped: only root can arrange this");
    return geteuid() == 0 && sandboxes_work();
}

bool passes_in_child(const char* tests, bool (*prepare)()) {
    const pid_t child = fork();
    if (child != 0) return exits_cleanly(child);
    if (prepare()) execl("/proc/self/exe", "launcher_test", tests, nullptr);
    _exit(1);
}

Node::Node(Patience patience, const std::string& under)
    : outer(under + "/grid-test-XXXXXX"), patience_(patience) {
    REQUIRE(mkdtemp(outer.data()) != nullptr);
    folder = outer + "/node";
    REQUIRE(mkdir(folder.c_str(), 0755) == 0);
    connect();
}

Node::~Node() {
    try {
        if (!client) connect();
        client->stop();
        for (pollfd watched{.fd = client->fd(), .events = POLLIN}; poll(&watched, 1, 30'000) > 0;)
            client->read();
    } catch (const Error&) {
        // The launcher has gone, as it should.
    }
    CHECK_NOTHROW(remove_folder(outer));
}

void Node::connect() {
    client.reset();
    client.emplace(folder + "/launcher", patience_);
}

bool Node::limit_with(bool cgroups) {
    limiting = {};
    client->configure(cgroups);
    wait_until([&] { return read_events(), !limiting.method.empty(); });
    if (!cgroups) return true;
    // Where the answer is known, a wrong one must not pass for a reason to skip.
    if (const char* expected = std::getenv("GRID_TEST_JOB_LIMITS")) {
        CAPTURE(limiting.reason);
        REQUIRE(limiting.method == expected);
    }
    if (limiting.method == "polling") WARN("skipped: " << limiting.reason);
    return limiting.method != "polling";
}

Launch Node::command(std::vector<std::string> argv) {
    const std::string name = fmt::format("job-{}", ++jobs_);
    prepare_folder(folder + "/" + name, job_uid(), job_gid());
    return {.name = name,
            .folder = folder + "/" + name,
            .program = argv[0],
            .argv = argv,
            .uid = job_uid(),
            .gid = job_gid(),
            .user_name = "ada",
            .hidden = {folder}};
}

void Node::put(const Launch& launch, const std::string& name, std::string_view content, mode_t mode) {
    const Fd file = open_file(AttemptPaths(launch.folder).job + "/" + name, O_WRONLY | O_CREAT, mode);
    write_all(file, content, name);
    REQUIRE(fchown(file.get(), launch.uid, launch.gid) == 0);
}

std::string Node::output(const Launch& launch) {
    return read_file(AttemptPaths(launch.folder).stdout_file, 64 * mib);
}

void Node::start_and_await_output(const Launch& launch) {
    client->start(launch);
    client->flush();
    wait_until([&] { return !output(launch).empty(); });
}

void Node::read_events() {
    client->flush();
    pollfd watched{.fd = client->fd(), .events = POLLIN};
    poll(&watched, 1, 10);
    for (const Event& event : client->read()) {
        if (const auto* exited = std::get_if<Exited>(&event)) exits_[exited->name] = exited->exit;
        if (const auto* start = std::get_if<Started>(&event)) started.insert(start->name);
        if (const auto* freeze = std::get_if<Frozen>(&event)) frozen.insert(freeze->name);
        if (const auto* thaw = std::get_if<Thawed>(&event)) thawed.insert(thaw->name);
        if (const auto* measured = std::get_if<Measured>(&event)) usage[measured->name] = measured->usage;
        if (const auto* way = std::get_if<Limiting>(&event)) limiting = *way;
    }
}

Exit Node::await_exit(const std::string& name) {
    const Millis deadline = steady_now() + 3min;  // an emulated machine writes a few MB a second
    while (!exits_.contains(name)) {
        if (steady_now() > deadline) FAIL(name << " never exited");
        read_events();
    }
    return exits_.extract(name).mapped();
}

Outcome Node::run(const Launch& launch) {
    client->start(launch);
    Exit exit = await_exit(launch.name);
    return {std::move(exit), output(launch), read_file(AttemptPaths(launch.folder).stderr_file, mib)};
}

}  // namespace grid::launcher::test
