#include "node/launcher/sandbox.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/keyctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/file.hpp"
#include "base/text.hpp"
#include "node/launcher/mounts.hpp"
#include "node/launcher/program.hpp"

namespace grid::launcher {
namespace {

namespace fs = std::filesystem;

// Roomy for servers, yet quick for programs that close every possible descriptor.
constexpr rlim_t usual_open_files = 8192;
constexpr rlim_t most_open_files = 524288;  // systemd's default

// To itself, not to root: that way exec takes away the capabilities that could undo the mounts.
void map_user(const Launch& launch) {
    const auto set = [](const char* path, const std::string& content) {
        const Fd file{open(path, O_WRONLY | O_CLOEXEC)};
        check_call(file ? write(file.get(), content.data(), content.size()) : -1, "write ", path);
    };
    set("/proc/self/setgroups", "deny");
    set("/proc/self/uid_map", fmt::format("{0} {0} 1", launch.uid));
    set("/proc/self/gid_map", fmt::format("{0} {0} 1", launch.gid));
}

void set_limits(const Limits& limits, bool rootless) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files = {std::min(files.rlim_max, usual_open_files), std::min(files.rlim_max, most_open_files)};
    check_call(setrlimit(RLIMIT_NOFILE, &files), "limit the job's open files");
    // A core file would be sent home as a result. A job that wants one can raise this.
    rlimit core{};
    getrlimit(RLIMIT_CORE, &core);
    core.rlim_cur = 0;
    check_call(setrlimit(RLIMIT_CORE, &core), "limit the job's core files");
    // This counts by user namespace, so only there is it the job's own. One more, for the init.
    if (!rootless || limits.processes == 0) return;
    rlimit processes{};
    getrlimit(RLIMIT_NPROC, &processes);
    processes.rlim_cur = processes.rlim_max = std::min(processes.rlim_max, rlim_t{limits.processes} + 1);
    check_call(setrlimit(RLIMIT_NPROC, &processes), "limit the job's processes");
}

void drop_privileges(const Launch& launch, bool rootless) {
    // The kernel refuses the first number past its last capability.
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;
    if (!rootless) {
        // Leaves root's keys behind. It fails only where the job cannot use keyrings either.
        syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr);
        check_call(setresgid(launch.gid, launch.gid, launch.gid), "set the job's group");
        check_call(setresuid(launch.uid, launch.uid, launch.uid), "set the job's user");
    }
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
    check_call(syscall(SYS_capset, &header, none), "drop the job's capabilities");
    check_call(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
    // The job shares this process's uid, and must not reach its memory or descriptors through /proc/1.
    check_call(prctl(PR_SET_DUMPABLE, 0), "protect the job's init");
}

}  // namespace

void enter_sandbox(const Launch& launch, bool rootless, const std::function<void()>& while_privileged) {
    umask(022);
    const std::vector<gid_t>& groups = launch.surroundings.groups;
    rootless ? map_user(launch) : check_call(setgroups(groups.size(), groups.data()), "set the job's groups");
    build_mounts(launch);
    while_privileged();
    set_limits(launch.limits, rootless);
    drop_privileges(launch, rootless);
    const std::string& folder = launch.surroundings.working_folder;
    if (folder.empty() || chdir(folder.c_str()) == 0) return;
    throw Error{os_error("enter the job's folder, " + folder).message,
                "mount it on this machine, or set should_transfer_files = YES", job_fault};
}

void check_call(long result, std::string_view action, std::string_view path) {
    if (result < 0) throw sandbox_error(std::string(action).append(path));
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
