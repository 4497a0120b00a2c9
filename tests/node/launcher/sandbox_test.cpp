#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "tests/node/launcher/fixture.hpp"

namespace grid::launcher::test {

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE("what a job sees", "[any-user]") {
    if (!sandboxes_work()) return;
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    struct Row {
        std::string script;
        std::string want;
    };
    const Row rows[] = {
        {"pwd; echo $HOME $TMPDIR $USER $LOGNAME", "/run/grid/job\n/run/grid/home /tmp ada ada"},
        {"echo $PATH", inside::default_path},
        {"whoami; getent passwd ada | cut -d: -f6", "ada\n/run/grid/home"},
        {"id -u; id -gn >/dev/null && id -un root", fmt::format("{}\nroot", job_uid())},
        {"uname -n; getent hosts localhost | grep -c localhost", fmt::format("{}\n1", host)},
        {"readlink /proc/self/ns/net", fs::read_symlink("/proc/self/ns/net")},
        {"find . ~ /tmp /dev/shm -mindepth 1; touch a ~/a /tmp/a /dev/shm/a && echo written", "written"},
        {"find . ~ /tmp /dev/shm -mindepth 1; ls /run /dev/pts", "/dev/pts:\nptmx\n\n/run:\ngrid"},
        {"for f in /var/tmp/a /run/a; do touch $f 2>&1; done | grep -c Read-only", "2"},
        {"grep -Ec ' /(etc/passwd|sys)? ro,nosuid' /proc/self/mountinfo", "3"},
        {"echo /proc/[0-9]*", "/proc/1 /proc/2"},
        {"exec grep -Ec '^(Cap...|SigBlk|SigIgn):.0{16}$|^NoNewPrivs:.1' /proc/self/status", "8"},
        {"umask; ls /proc/$$/fd; cat", "0022\n0\n1\n2"},
        {"test $(ulimit -n) -le 8192 && ulimit -c", "0"},
        {"echo one; echo two >/dev/stdout; echo three >>/dev/stdout", "one\ntwo\nthree"},
        {"for f in root cwd fd/3; do readlink /proc/1/$f; done; head -c1 /proc/1/maps 2>&-; echo no", "no"},
    };
    Node node;
    for (const Row& row : rows) {
        CAPTURE(row.script);
        const Outcome outcome = node.run(node.shell(row.script));
        CHECK(outcome.exit.failure.empty());
        CHECK(outcome.err.empty());
        CHECK(outcome.out == row.want + "\n");
    }
    CHECK(node.run(node.shell("readlink /proc/self/ns/ipc")).out !=
          fs::read_symlink("/proc/self/ns/ipc").string() + "\n");
    if (geteuid() == 0) CHECK(node.run(node.shell("id -Gn")).out == "ada\n");
}

TEST_CASE("a job cannot see the node's folder, wherever it is", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node({}, GENERATE("/var/tmp", "/tmp", "/dev/shm"));
    fs::permissions(node.outer, fs::perms{0755});
    fs::create_symlink(node.folder, node.outer + "/link");
    Launch launch = node.shell(fmt::format(
        "umount {0}; umount /tmp; umount /dev/shm; ls -A {0} /proc/1/root{0} | grep -v :; echo done > result",
        node.folder));
    launch.hidden = {node.outer + "/link", node.folder + "/launcher", node.outer + "/missing"};
    CHECK(node.run(launch).out.empty());
    CHECK(read_file(AttemptPaths(launch.folder).job + "/result", kib) == "done\n");
}

TEST_CASE("HOME and TMPDIR are always writable", "[any-user]") {
    if (!sandboxes_work()) return;
    const auto [given, want] = GENERATE(table<std::string, std::string>({
        {"/home/ada", "/run/grid/home /tmp"},
        {"/tmp/../home", "/run/grid/home /tmp"},
        {"/tmpfiles", "/run/grid/home /tmp"},
        {"", "/run/grid/home /tmp"},
        {".", ". ."},
        {"/tmp/user/1000", "/tmp/user/1000 /tmp/user/1000"},
    }));
    Node node;
    Launch launch = node.shell("touch $HOME/a $TMPDIR/b && echo $HOME $TMPDIR $USER");
    launch.environment = {{"HOME", given}, {"TMPDIR", given}, {"USER", "grace"}};
    CHECK(node.run(launch).out == want + " grace\n");
}

TEST_CASE("a job's streams", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    Launch launch = node.shell("cat /dev/stdin; echo a >&2; echo b >/dev/stderr; echo c");
    Node::put(launch, "in", "input\n", 0600);
    launch.stdin_name = "in";
    launch.merge_stderr = GENERATE(false, true);
    const Outcome outcome = node.run(launch);
    CHECK(outcome.out == (launch.merge_stderr ? "input\na\nb\nc\n" : "input\nc\n"));
    CHECK(outcome.err == (launch.merge_stderr ? "" : "a\nb\n"));
    CHECK(node.run(node.shell("head -c 5000000 /dev/zero")).out.size() == 5'000'000);
}

TEST_CASE("a mounted input can be read but not changed", "[any-user]") {
    if (!sandboxes_work()) return;
    Node node;
    const std::string source = node.folder + "/blob";
    replace_file(source, "large\n", 0644);
    Launch launch = node.shell("cd data/set; echo x >> a; chmod 0 a; rm -f a; cat a; touch b && echo beside");
    launch.mounts = {{source, "data/set/a"}};
    CHECK(node.run(launch).out == "large\nbeside\n");
    CHECK(read_file(source, kib) == "large\n");

    for (const char* name : {"../escaped", "/escaped", "link/escaped", ""}) {
        launch = node.command({"true"});
        fs::create_symlink(launch.folder, AttemptPaths(launch.folder).job + "/link");
        launch.mounts = {{source, name}};
        CHECK_THAT(node.run(launch).exit.failure, Contains("cannot place the input"));
        CHECK_FALSE(fs::exists(launch.folder + "/escaped"));
    }
}

TEST_CASE("programs start, or the job is told why not", "[any-user]") {
    if (!sandboxes_work()) return;
    struct Row {
        std::string content;
        std::string want;  // the output, or else a part of the failure
        mode_t mode = 0755;
    };
    const Row rows[] = {
        {"#!/bin/sh\necho $1", "word\n"},
        {"echo $0 $1", "./p word\n"},
        {"#!/bin/echo first\r\n", "first ./p word\n"},
        {"\xEF\xBB\xBF#!/usr/bin/env echo\n", "./p word\n"},
        {"#!/usr/bin/env bash\r\necho\r\n", "CRLF"},
        {"#!/no/python -u\n", "interpreter /no/python,"},
        {std::string("MZ\0\0", 4), "Exec format error; build it"},
        {"#!/bin/sh\n", "chmod", 0644},
    };
    Node node;
    for (const Row& row : rows) {
        CAPTURE(row.content);
        const Launch launch = node.command({"./p", "word"});
        Node::put(launch, "p", row.content, row.mode);
        const Outcome outcome = node.run(launch);
        const bool runs = row.want.ends_with('\n');
        CHECK_THAT(runs ? outcome.out : outcome.exit.failure, Contains(row.want));
        CHECK(node.started.contains(launch.name) == runs);
        CHECK_FALSE(outcome.exit.machine_fault);
    }
}

TEST_CASE("a failure to start blames the job or the machine", "[any-user]") {
    if (!sandboxes_work()) return;
    struct Row {
        void (*change)(Launch&);
        const char* want;
        bool machine_fault;
    };
    const Row rows[] = {
        {[](Launch& l) { l.program = "no-such-program"; }, "on the job's PATH", false},
        {[](Launch& l) { l.environment["PATH"] = "/nowhere"; }, "(/nowhere)", false},
        {[](Launch& l) { l.program = "/" + std::string(9000, '\n'); }, "cannot run /\\n", false},
        {[](Launch& l) { l.program = "/usr"; }, "must be a file", false},
        {[](Launch& l) { l.stdin_name = "absent"; }, "standard input, absent", false},
        {[](Launch& l) { l.argv.emplace_back(mib, 'x'); }, "shorten the arguments", false},
        {[](Launch& l) { l.argv.emplace_back(1, '\0'); }, "NUL", false},
        {[](Launch& l) { l.uid = 0; }, "never runs as root", true},
        {[](Launch& l) { l.uid = UINT32_MAX; }, "never runs as root", true},
        {[](Launch& l) { l.user_name = "a:b"; }, "user's name", true},
        {[](Launch& l) {
             l.mounts = {{"/no/blob", "a"}};
         },
         "/no/blob", true},
    };
    Node node;
    for (const Row& row : rows) {
        Launch launch = node.command({"true"});
        row.change(launch);
        const Exit exit = node.run(launch).exit;
        CHECK_THAT(exit.failure, Contains(row.want));
        CHECK(exit.machine_fault == row.machine_fault);
    }
}

TEST_CASE("the probe passes and leaves nothing behind", "[any-user]") {
    if (!sandboxes_work()) return;
    const grid::test::TempFolder folder;
    CHECK(probe(folder / "probe", job_uid(), job_gid()).value_or(Error{}).message.empty());
    CHECK(fs::is_empty(folder.path()));
}

namespace {

bool become_ordinary_user() {
    constexpr uid_t unused = 1'900'000'099;
    return setgroups(0, nullptr) == 0 && setgid(unused) == 0 && setuid(unused) == 0;
}

// A private /etc and /run, laid out as under systemd-resolved and Docker.
bool link_resolver_into_run() {
    if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", "/run", "tmpfs", 0, nullptr) != 0 ||
        mount("tmpfs", "/etc", "tmpfs", 0, nullptr) != 0) {
        return false;
    }
    for (const char* file : {"/etc/passwd", "/etc/group", "/etc/hosts"}) replace_file(file, "", 0644);
    replace_file("/run/stub", "resolver\n", 0644);
    replace_file("/run/hosts", "hosts\n", 0644);
    fs::create_symlink("stub", "/run/resolv.conf");
    fs::create_symlink("../run/resolv.conf", "/etc/resolv.conf");
    return mount("/run/hosts", "/etc/hosts", nullptr, MS_BIND, nullptr) == 0;
}

}  // namespace

TEST_CASE("everything also works for an ordinary user") {
    if (can_arrange_host()) CHECK(passes_in_child("[any-user]", become_ordinary_user));
}

TEST_CASE("name resolution survives the hiding of /run") {
    if (!can_arrange_host()) return;
    CHECK(passes_in_child("[resolver]", link_resolver_into_run));
    CHECK(passes_in_child("[resolver]", [] { return link_resolver_into_run() && become_ordinary_user(); }));
}

TEST_CASE("with a linked resolv.conf", "[.resolver]") {
    if (!sandboxes_work()) return;
    Node node;
    CHECK(node.run(node.shell("cat /etc/resolv.conf /etc/hosts; ls /run")).out == "resolver\nhosts\ngrid\n");
}

TEST_CASE("the probe names the cure where sandboxes are forbidden") {
    if (!can_arrange_host()) return;
    CHECK(passes_in_child("[forbidden]", [] { return prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN) == 0; }));
}

TEST_CASE("without CAP_SYS_ADMIN", "[.forbidden]") {
    const grid::test::TempFolder folder;
    const Error error = probe(folder / "probe", job_uid(), job_gid()).value_or(Error{});
    CHECK_THAT(error.message, Contains("namespaces"));
    CHECK_THAT(error.cure, Contains("CAP_SYS_ADMIN"));
}

}  // namespace grid::launcher::test
