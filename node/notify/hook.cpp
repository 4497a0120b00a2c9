#include "node/notify/hook.hpp"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sys/file.h>
#include <array>
#include <climits>
#include <csignal>
#include <cstdio>

#include "base/codec.hpp"
#include "base/process.hpp"
#include "base/text.hpp"

namespace grid::node {
namespace {

constexpr std::size_t max_hook_bytes = 1 * mib;
constexpr std::size_t errors_kept = 8 * kib, errors_shown = 300;
constexpr std::size_t shortest_secret = 12;
constexpr Millis helper_patience = 10s;  // for looking up the account
constexpr uid_t nobody = 65534;

struct Account {
    std::string name;
    uid_t uid = 0;
    gid_t gid = 0;
    std::string home;
    bool trusted = true;
};

Account account_for(const std::string& user) {
    const uid_t own = geteuid();
    if (own != 0) {
        const passwd* entry = getpwuid(own);
        const std::string name = entry != nullptr ? entry->pw_name : fmt::format("uid{}", own);
        if (name == user) return {name, own, getegid(), entry != nullptr ? entry->pw_dir : "/"};
        throw Error{fmt::format("{} set it, and this node could only run it as {}", user, name),
                    fmt::format("let root run this node, or let {} set the command", name), "denied"};
    }
    const passwd* entry = getpwnam(user.c_str());
    if (entry != nullptr && (entry->pw_uid != 0 || user == "root"))
        return {user, entry->pw_uid, entry->pw_gid, entry->pw_dir};
    return {"nobody", nobody, nobody, "/", false};
}

bool become(const Account& account) {
    if (!account.trusted && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return false;
    if (geteuid() != 0 || account.uid == 0) return true;
    const int grouped =
        account.trusted ? initgroups(account.name.c_str(), account.gid) : setgroups(0, nullptr);
    return grouped == 0 && setgid(account.gid) == 0 && setuid(account.uid) == 0;
}

[[noreturn]] void exec_shell(const Hook& hook, const Account& account, const Fd& input, const Fd& errors) {
    setsid();
    dup2(input.get(), STDIN_FILENO);
    dup2(hook.script.empty() ? open("/dev/null", O_WRONLY) : errors.get(), STDOUT_FILENO);
    dup2(errors.get(), STDERR_FILENO);
    close_range(STDERR_FILENO + 1, UINT_MAX, 0);
    for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    if (!become(account) || (chdir(account.home.c_str()) != 0 && chdir("/") != 0)) {
        std::perror("cannot change user");
        _exit(126);
    }
    clearenv();
    for (const auto& [name, value] : hook.variables) setenv(name.c_str(), value.c_str(), 1);
    setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 1);
    setenv("HOME", account.home.c_str(), 1);
    for (const char* name : {"USER", "LOGNAME"}) setenv(name, account.name.c_str(), 1);
    if (!hook.script.empty()) {
        execlp(hook.script.c_str(), hook.script.c_str(), nullptr);
        std::perror("cannot run it, or the interpreter on its #! line");
        _exit(127);
    }
    // Not as an argument, which `ps` shows to everyone.
    setenv("GRID_NOTIFY", hook.command.c_str(), 1);
    execl("/bin/sh", "sh", "-c", "eval \"$GRID_NOTIFY\"", nullptr);
    std::perror("/bin/sh");
    _exit(127);
}

// False if the time ran out. What the command leaves in the background is not waited for.
bool await_command(pid_t pid, const Fd& pipe, Millis timeout, std::string& errors) {
    const Millis deadline = steady_now() + timeout;
    const Fd process{static_cast<int>(syscall(SYS_pidfd_open, pid, 0))};
    std::array<pollfd, 2> watched{{{process.get(), POLLIN, 0}, {pipe.get(), POLLIN, 0}}};
    for (Millis left = timeout; left > 0ms; left = deadline - steady_now()) {
        poll(watched.data(), watched.size(), static_cast<int>(left.count()));
        if (watched[1].revents != 0) {
            std::array<char, 64 * kib> buffer{};
            const ssize_t got = read(pipe.get(), buffer.data(), buffer.size());
            if (got <= 0) watched[1].fd = -1;
            if (got > 0) errors.append(buffer.data(), static_cast<std::size_t>(got));
            errors.erase(0, errors.size() - std::min(errors.size(), errors_kept));
        }
        if (watched[0].revents != 0) return true;
    }
    return false;
}

// For the node's log, which everyone may read: a program may quote the token or address that it was given.
std::string last_words(const std::string& errors, const std::string& command) {
    const std::vector<std::string> lines = split_list(errors, "\n");
    if (lines.empty()) return {};
    std::string line = lines.back();
    for (const std::string& word : split_list(command, " \t\n'\"=;&|()<>$")) {
        if (word.size() < shortest_secret || word.starts_with('/')) continue;
        for (auto at = line.find(word); at != std::string::npos; at = line.find(word))
            line.replace(at, word.size(), "...");
    }
    return ": " + line.substr(0, errors_shown);
}

}  // namespace

void Hook::run_here() const {
    const Account account = account_for(user);
    const Fd in{memfd_create("notice", MFD_CLOEXEC)};
    int ends[2];
    if (!in || pipe2(ends, O_CLOEXEC) != 0) throw os_error("start it");
    const Fd pipe{ends[0]};
    Fd their_end{ends[1]};
    // Or it could not open /dev/stderr.
    if (fchown(pipe.get(), account.uid, account.gid) != 0) throw os_error("start it as " + account.name);
    write_at(in, 0, input, "its input");
    const pid_t pid = fork();
    if (pid < 0) throw os_error("start it");
    if (pid == 0) exec_shell(*this, account, in, their_end);
    their_end = {};

    std::string errors;
    const bool ended = await_command(pid, pipe, timeout, errors);
    if (!ended) {
        kill(-pid, SIGKILL);
        kill(pid, SIGKILL);
    }
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (ended && status == 0) return;
    std::string end = "was killed after " + format_duration(timeout);
    if (ended) {
        end = WIFSIGNALED(status) ? fmt::format("was ended by signal {}", WTERMSIG(status))
                                  : fmt::format("exited with status {}", WEXITSTATUS(status));
    }
    throw Error{fmt::format("{} {}{}", script.empty() ? fmt::format("as {}, it", account.name) : script, end,
                            last_words(errors, command)),
                "try it by hand as that user", "system"};
}

void Hook::run_in_helper() const {
    const Child child = start_self({std::string(helper)}, "the helper that runs scripts");
    const std::string request = encode(*this);
    send(child.socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
    shutdown(child.socket.get(), SHUT_WR);
    // One that an earlier run of the node began may still have the lock.
    if (!await_exit(child.pid, (lock_file.empty() ? 1 : 2) * timeout + helper_patience))
        kill(child.pid, SIGKILL);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(child.pid, &status, 0));
    if (status == 0) return;
    if (!lock_file.empty()) std::ignore = truncate(lock_file.c_str(), 0);  // the failure is heard
    if (WIFSIGNALED(status))
        throw Error{(script.empty() ? "its helper" : script) + " hung or was killed",
                    "check this machine's accounts and mounts", "system"};
    throw decode<Error>(read_up_to(child.socket, max_hook_bytes, "its helper"));
}

// The node that asked may be dead when the script fails. So the lock file keeps the failure until one has
// heard.
void Hook::run_locked() const {
    const Fd lock = open_file(lock_file, O_RDWR | O_CREAT);
    if (flock(lock.get(), LOCK_EX) != 0) throw os_error("lock " + lock_file);
    const std::string unheard = read_up_to(lock, errors_kept, lock_file);
    try {
        run_here();
    } catch (const Error& error) {
        if (unheard.empty()) std::ignore = write(lock.get(), error.message.data(), error.message.size());
        throw;
    }
    if (!unheard.empty()) throw Error{"while the node was away, " + unheard, "", "system"};
}

int Hook::serve() {
    const Fd node{STDIN_FILENO};
    try {
        const auto hook = decode<Hook>(read_up_to(node, max_hook_bytes, "the node"));
        hook.lock_file.empty() ? hook.run_here() : hook.run_locked();
        return 0;
    } catch (const Error& error) {
        write_all(node, encode(error), "the node");
        return 1;
    }
}

}  // namespace grid::node
