#include "node/launcher/init.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>

#include "base/text.hpp"
#include "node/launcher/fence.hpp"
#include "node/launcher/program.hpp"
#include "node/launcher/protocol.hpp"
#include "node/launcher/sandbox.hpp"

namespace grid::launcher {
namespace {

// What a pipe holds, unless the job enlarges it; an ordinary user can go to 1 MiB.
constexpr std::size_t pipe_bytes = 64 * kib;
constexpr int copies_to_drain = mib / pipe_bytes;
constexpr int signals_per_turn = 64;

constexpr const char* no_room = "no_room";

// A job writes to pipes, not to the files, because `echo x > /dev/stderr` would truncate a file.
struct Output {
    Fd file;
    Pipe pipe;

    // False if there was nothing to copy.
    bool copy() const {
        char buffer[pipe_bytes];
        const ssize_t got = read(pipe.read_end.get(), buffer, sizeof buffer);
        for (ssize_t done = 0; done < got;) {
            const ssize_t put = write(file.get(), buffer + done, static_cast<std::size_t>(got - done));
            if (put < 0) throw write_error();
            done += put;
        }
        return got > 0;
    }

    static Error write_error() {
        const bool full = errno == ENOSPC || errno == EDQUOT;
        Error error = os_error("write the job's output");
        if (full) error.code = no_room;
        return error;
    }
};

std::chrono::microseconds to_duration(timeval time) {
    return std::chrono::seconds(time.tv_sec) + std::chrono::microseconds(time.tv_usec);
}

void close_all_but(int kept) {
    close_range(STDERR_FILENO + 1, kept - 1, 0);
    close_range(kept + 1, UINT_MAX, 0);
}

// Process 1 of a sandbox.
class Init {
public:
    Init(const Launch& launch, const Fd& reports, Millis after_sigterm)
        : launch_(launch), reports_(reports), after_sigterm_(after_sigterm) {}

    [[noreturn]] void run(bool rootless) noexcept {
        const Millis began = steady_now();
        Exit exit;
        try {
            set_up(rootless);
            exit = run_job();
        } catch (const Error& error) {
            end_all_processes();
            exit = failed(error, error.code != job_fault);
            exit.disk_full = error.code == no_room;
        }
        rusage usage{};
        getrusage(RUSAGE_CHILDREN, &usage);
        exit.user_time = to_duration(usage.ru_utime);
        exit.system_time = to_duration(usage.ru_stime);
        exit.peak_memory_bytes = static_cast<std::uint64_t>(usage.ru_maxrss) * kib;
        exit.wall_time = steady_now() - began;
        report(Exited{launch_.name, exit});
        _exit(0);
    }

private:
    void set_up(bool rootless) {
        close_all_but(reports_.get());
        prctl(PR_SET_NAME, "grid-init");
        // Opened through the host's mounts, which stay writable.
        const AttemptPaths paths(launch_.folder);
        out_.file = open_file(paths.stdout_file, O_WRONLY | O_APPEND);
        err_.file = open_file(paths.stderr_file, O_WRONLY | O_APPEND);
        enter_sandbox(launch_, rootless);
        // Only now: a change of user clears this, and only a pipe's maker may open it as /dev/stdout.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        out_.pipe = make_pipe();
        err_.pipe = make_pipe();
        signals_ = open_signals();
        if (launch_.run_until && fence_.emplace(*launch_.run_until).has_run_out())
            throw Error{"the job's lease ran out before it could start", "check this machine's load"};
    }

    Exit run_job() {
        const Output& errors = launch_.merge_stderr ? out_ : err_;
        main_ = start_program(launch_, out_.pipe.write_end, errors.pipe.write_end);
        report(Started{launch_.name});
        while (!status_) turn();
        end_all_processes();
        for (const Output* output : {&out_, &err_}) {
            for (int copies = 0; copies < copies_to_drain && output->copy();) ++copies;
        }
        if (WIFSIGNALED(*status_)) return {.signal = WTERMSIG(*status_)};
        return {.code = WEXITSTATUS(*status_)};
    }

    void turn() {
        pollfd watched[] = {{.fd = out_.pipe.read_end.get(), .events = POLLIN},
                            {.fd = err_.pipe.read_end.get(), .events = POLLIN},
                            {.fd = signals_.get(), .events = POLLIN},
                            {.fd = reports_.get()},
                            {.fd = fence_ ? fence_->fd() : -1, .events = POLLIN}};
        const auto timeout = kill_at_ ? std::max(*kill_at_ - steady_now(), 1ms).count() : -1;
        poll(watched, std::size(watched), static_cast<int>(timeout));
        if (watched[3].revents != 0) _exit(1);  // the launcher died before PDEATHSIG was set
        if (watched[2].revents != 0) on_signals();
        if (fence_) enforce_fence();  // before the disk can hold it up
        if (kill_at_ && steady_now() >= *kill_at_) kill(-1, SIGKILL);
        if (watched[0].revents != 0) out_.copy();
        if (watched[1].revents != 0) err_.copy();
    }

    // Only so many, or a job that keeps signalling its init would never be frozen.
    void on_signals() {
        for (int taken = 0; taken < signals_per_turn; ++taken) {
            const auto signal = next_signal(signals_);
            if (!signal) return;
            if (!fence_ || !fence_->take(*signal)) on_signal(static_cast<int>(signal->ssi_signo));
        }
    }

    void on_signal(int signal) {
        if (signal == SIGCHLD) return reap();
        const bool frozen = fence_ && fence_->frozen_since();
        if (!frozen) kill(-main_, signal);
        if (signal == SIGTERM && !kill_at_) kill_at_ = steady_now() + (frozen ? 0ms : after_sigterm_);
    }

    void enforce_fence() {
        const std::optional<Millis> frozen_since = fence_->frozen_since();
        // A job that is to end is neither frozen nor thawed: its replacement may be running.
        if (kill_at_ && (frozen_since || fence_->has_run_out())) {
            kill_at_ = steady_now();
            fence_.reset();
            return;
        }
        fence_->enforce();
        if (!frozen_since && fence_->frozen_since()) report(Frozen{launch_.name});
        if (frozen_since && !fence_->frozen_since())
            report(Thawed{launch_.name, steady_now() - *frozen_since});
    }

    void reap() {
        int status = 0;
        for (pid_t child = 0; !status_ && (child = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
            if (child == main_) status_ = status;
        }
    }

    // Every process here descends from this one, so with no child left there is none at all.
    static void end_all_processes() {
        GRID_ASSERT(getpid() == 1);
        if (waitpid(-1, nullptr, WNOHANG | __WALL) < 0) return;  // spares a walk of the machine's processes
        kill(-1, SIGKILL);
        while (waitpid(-1, nullptr, __WALL) > 0) {
        }
    }

    void report(const Event& event) const {
        const std::string bytes = frame(encode(event));
        GRID_ASSERT(bytes.size() <= PIPE_BUF);  // or it could interleave with another init's
        if (write(reports_.get(), bytes.data(), bytes.size()) < 0) _exit(1);
    }

    const Launch& launch_;
    const Fd& reports_;
    Millis after_sigterm_;
    Output out_;
    Output err_;
    Fd signals_;
    pid_t main_ = 0;
    std::optional<int> status_;
    std::optional<Millis> kill_at_;
    std::optional<Fence> fence_;
};

void check_identity(const Launch& launch, bool rootless) {
    // To the kernel, an id of -1 means "stay as you are".
    const auto is_root = [](std::uint32_t id) { return id == 0 || id == UINT32_MAX; };
    if (is_root(launch.uid) || (!rootless && is_root(launch.gid)))
        throw Error{"a job never runs as root", "give it another uid and gid"};
    if (rootless && (launch.uid != geteuid() || launch.gid != getegid())) {
        throw Error{fmt::format("a node run by {}:{} cannot run a job as {}:{}", geteuid(), getegid(),
                                launch.uid, launch.gid),
                    "run the node as root"};
    }
}

}  // namespace

pid_t start_init(const Launch& launch, const Fd& reports, Millis after_sigterm) {
    const bool rootless = geteuid() != 0;
    check_identity(launch, rootless);
    // A fork with flags. The init makes its other namespaces itself, on its own time.
    const long flags = SIGCHLD | CLONE_NEWPID | (rootless ? CLONE_NEWUSER : 0);
    const auto pid = static_cast<pid_t>(syscall(SYS_clone, flags, nullptr, nullptr, nullptr, nullptr));
    if (pid < 0) throw sandbox_error("make the job's namespaces");
    if (pid == 0) Init(launch, reports, after_sigterm).run(rootless);
    return pid;
}

Pipe make_pipe() {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) throw os_error("make a pipe");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return {Fd{ends[0]}, Fd{ends[1]}};
}

Fd open_signals() {
    sigset_t all;
    sigfillset(&all);
    Fd signals{signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK)};
    if (!signals) throw os_error("watch for signals");
    return signals;
}

std::optional<signalfd_siginfo> next_signal(const Fd& signals) {
    signalfd_siginfo info{};
    if (read(signals.get(), &info, sizeof info) <= 0) return std::nullopt;
    return info;
}

}  // namespace grid::launcher
