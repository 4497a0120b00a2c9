#include "node/launcher/sandbox.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/keyctl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// After sys/mount.h, which it would otherwise break.
#include <linux/mount.h>

#include <algorithm>
#include <cerrno>

#include "base/file.hpp"
#include "base/text.hpp"
#include "node/launcher/folder.hpp"

namespace grid::launcher {
namespace {

namespace fs = std::filesystem;

// Roomy for servers, yet quick for programs that close every possible descriptor.
constexpr rlim_t usual_open_files = 8192;
constexpr rlim_t most_open_files = 524288;            // systemd's default
constexpr std::size_t max_accounts_bytes = 64 * mib;  // about a million accounts

void check(long result, std::string_view action, std::string_view path = {}) {
    if (result < 0) throw sandbox_error(std::string(action).append(path));
}

void write_file(const std::string& path, std::string_view content) {
    write_all(open_file(path, O_WRONLY | O_CREAT, 0644), content, path);
}

// System calls by number: glibc 2.35 has no wrappers for them.
void change_mount(int fd, const char* path, unsigned flags, mount_attr change) {
    check(syscall(SYS_mount_setattr, fd, path, flags, &change, sizeof change), "set a mount's options");
}

// A copy of a mount that stays usable once its path is covered.
Fd detach(const std::string& path, unsigned flags = 0) {
    Fd tree{static_cast<int>(
        syscall(SYS_open_tree, AT_FDCWD, path.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | flags))};
    check(tree.get(), "mount ", path);
    return tree;
}

// What is mounted below it stays read-only.
Fd detach_writable(const std::string& path) {
    Fd tree = detach(path, AT_RECURSIVE);
    change_mount(tree.get(), "", AT_EMPTY_PATH,
                 {.attr_set = MOUNT_ATTR_NODEV, .attr_clr = MOUNT_ATTR_RDONLY});
    return tree;
}

// If `path` is a link, this covers the link itself.
void attach(const Fd& tree, const std::string& path) {
    check(syscall(SYS_move_mount, tree.get(), "", AT_FDCWD, path.c_str(), MOVE_MOUNT_F_EMPTY_PATH),
          "mount on ", path);
}

void mount_new(const char* type, const char* path, unsigned long flags, const char* options) {
    check(mount(type, path, type, MS_NOSUID | flags, options), "mount on ", path);
}

// To itself, not to root: that way exec takes away the capabilities that could undo the mounts.
void map_user(const Launch& launch) {
    const auto set = [](const char* path, const std::string& content) {
        const Fd file{open(path, O_WRONLY | O_CLOEXEC)};
        check(file ? write(file.get(), content.data(), content.size()) : -1, "write ", path);
    };
    set("/proc/self/setgroups", "deny");
    set("/proc/self/uid_map", fmt::format("{0} {0} 1", launch.uid));
    set("/proc/self/gid_map", fmt::format("{0} {0} 1", launch.gid));
}

// The job's inputs may hold links, and none may lead this out of its folder.
void make_mount_point(const Launch& launch, const std::string& job_folder, const fs::path& name) {
    const auto fail = [&] {
        return os_error(fmt::format("place the input {}", name.string()),
                        "name it by a plain path inside the job's folder");
    };
    errno = EINVAL;
    if (name.is_absolute() || !name.has_filename() || std::ranges::count(name, "..") > 0) throw fail();
    Fd parent = open_file(job_folder, O_PATH);
    for (auto part = name.begin(); part != name.end(); ++part) {
        const bool last = std::next(part) == name.end();
        const int made = last ? mknodat(parent.get(), part->c_str(), S_IFREG | 0444, 0)
                              : mkdirat(parent.get(), part->c_str(), 0755);
        if (made != 0 && errno != EEXIST) throw fail();
        Fd child{openat(parent.get(), part->c_str(), O_PATH | O_NOFOLLOW | (last ? 0 : O_DIRECTORY))};
        if (!child) throw fail();
        if (made == 0 && fchownat(child.get(), "", launch.uid, launch.gid, AT_EMPTY_PATH) != 0) throw fail();
        parent = std::move(child);
    }
}

void hide(const std::string& folder) {
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (error == std::errc::no_such_file_or_directory) return;
    errno = error.value();
    check(error ? -1 : 0, "hide ", folder);
    for (const char* replaced : {"/run", inside::tmp, inside::shared_memory}) {
        if (is_within(real, replaced)) return;
    }
    mount_new("tmpfs", real.c_str(), MS_RDONLY, "mode=0555");
}

// The host's passwd or group file, with the job's entry first and none other of its name.
std::string with_entry(const std::string& accounts, const std::string& name, const std::string& entry) {
    std::string result = fmt::format("{}:x:{}\n", name, entry);
    const std::string same_name = name + ":";
    for (const std::string& line : split_list(accounts, "\n")) {
        if (!line.starts_with(same_name)) result.append(line).push_back('\n');
    }
    return result;
}

// A new /run hides the host's sockets, and has room for mount points that the host lacks.
void make_run_folder(const Launch& launch) {
    const std::string& name = launch.user_name;
    if (name.empty() || name.find(':') != std::string::npos || printable(name) != name)
        throw Error{fmt::format("\"{}\" cannot be a user's name", name), "use printable text with no colon"};
    const std::string passwd = read_file("/etc/passwd", max_accounts_bytes);
    std::string group = read_file("/etc/group", max_accounts_bytes);
    if (group.find(fmt::format(":{}:", launch.gid)) == std::string::npos)
        group = with_entry(group, name, fmt::format("{}:", launch.gid));

    mount_new("tmpfs", "/run", MS_NODEV, "mode=0755");
    for (const char* folder : {"/run/grid", inside::job_folder, inside::home})
        check(mkdir(folder, 0755), "make ", folder);
    write_file(
        "/run/grid/passwd",
        with_entry(passwd, name, fmt::format("{}:{}::{}:/bin/sh", launch.uid, launch.gid, inside::home)));
    write_file("/run/grid/group", group);
    change_mount(AT_FDCWD, "/run", 0, {.attr_set = MOUNT_ATTR_RDONLY});
    attach(detach("/run/grid/passwd"), "/etc/passwd");
    attach(detach("/run/grid/group"), "/etc/group");
}

// Nothing here unmounts, since each unmount waits for every processor.
void build_mounts(const Launch& launch) {
    const AttemptPaths paths(launch.folder);
    for (const Mount& input : launch.mounts) make_mount_point(launch, paths.job, input.name);
    check(unshare(CLONE_NEWNS | CLONE_NEWIPC), "make the job's namespaces");
    change_mount(AT_FDCWD, "/", AT_RECURSIVE,
                 {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID, .propagation = MS_PRIVATE});
    for (const Mount& input : launch.mounts) attach(detach(input.source), paths.job + "/" + input.name);

    std::vector<std::pair<Fd, const char*>> kept;
    kept.emplace_back(detach_writable(paths.job), inside::job_folder);
    kept.emplace_back(detach_writable(paths.home), inside::home);
    kept.emplace_back(detach_writable(paths.tmp), inside::tmp);
    // Often links into /run.
    for (const char* file : {"/etc/resolv.conf", "/etc/hosts"}) {
        std::error_code missing;
        if (fs::is_symlink(file, missing) && fs::exists(file, missing)) kept.emplace_back(detach(file), file);
    }

    for (const std::string& folder : launch.hidden) hide(folder);
    make_run_folder(launch);
    mount_new("tmpfs", inside::shared_memory, MS_NODEV, "mode=1777");
    mount_new("devpts", "/dev/pts", MS_NOEXEC, "ptmxmode=0666");  // hides the user's own terminals
    mount_new("proc", "/proc", MS_NODEV | MS_NOEXEC, nullptr);
    for (const auto& [tree, path] : kept) attach(tree, path);
    check(chdir(inside::job_folder), "enter ", inside::job_folder);
}

void set_limits(const Limits& limits, bool rootless) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files = {std::min(files.rlim_max, usual_open_files), std::min(files.rlim_max, most_open_files)};
    check(setrlimit(RLIMIT_NOFILE, &files), "limit the job's open files");
    // A core file would be sent home as a result. A job that wants one can raise this.
    rlimit core{};
    getrlimit(RLIMIT_CORE, &core);
    core.rlim_cur = 0;
    check(setrlimit(RLIMIT_CORE, &core), "limit the job's core files");
    // This counts by user namespace, so only there is it the job's own. One more, for the init.
    if (!rootless || limits.processes == 0) return;
    rlimit processes{};
    getrlimit(RLIMIT_NPROC, &processes);
    processes.rlim_cur = processes.rlim_max = std::min(processes.rlim_max, rlim_t{limits.processes} + 1);
    check(setrlimit(RLIMIT_NPROC, &processes), "limit the job's processes");
}

void drop_privileges(const Launch& launch, bool rootless) {
    // The kernel refuses the first number past its last capability.
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
    if (!rootless) {
        // Leaves root's keys behind. It fails only where the job cannot use keyrings either.
        syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr);
        check(setgroups(0, nullptr), "drop the job's groups");
        check(setresgid(launch.gid, launch.gid, launch.gid), "set the job's group");
        check(setresuid(launch.uid, launch.uid, launch.uid), "set the job's user");
    }
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
    check(syscall(SYS_capset, &header, none), "drop the job's capabilities");
    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
    // The job shares this process's uid, and must not reach its memory or descriptors through /proc/1.
    check(prctl(PR_SET_DUMPABLE, 0), "protect the job's init");
}

}  // namespace

void enter_sandbox(const Launch& launch, bool rootless) {
    umask(022);
    if (rootless) map_user(launch);
    build_mounts(launch);
    set_limits(launch.limits, rootless);
    drop_privileges(launch, rootless);
}

Error sandbox_error(std::string_view action) {
    if (errno == ENOSYS) return os_error(action, "use Linux 5.15 or later, with no seccomp filter");
    if (errno == ENOSPC) return os_error(action, "raise the user.max_*_namespaces and fs.mount-max sysctls");
    if (errno != EPERM && errno != EACCES) return os_error(action);
    if (geteuid() == 0)
        return os_error(action, "the node needs CAP_SYS_ADMIN: start its container with --privileged");
    return os_error(
        action,
        "run the node as root, or allow user namespaces (sysctl kernel.unprivileged_userns_clone=1 "
        "or kernel.apparmor_restrict_unprivileged_userns=0, and --privileged for a container)");
}

bool is_within(const fs::path& path, const fs::path& folder) {
    const fs::path normal = path.lexically_normal();
    return std::mismatch(folder.begin(), folder.end(), normal.begin(), normal.end()).first == folder.end();
}

}  // namespace grid::launcher
