#include "node/launcher/run.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <set>

#include "base/text.hpp"
#include "node/launcher/init.hpp"
#include "node/launcher/journal.hpp"
#include "node/launcher/protocol.hpp"
#include "node/launcher/warden.hpp"
#include "node/launcher/word.hpp"

namespace grid::launcher {
namespace {

// Far more than a machine has slots, so reached only by a node that never forgets.
constexpr std::size_t max_jobs = 65536;
// An init kills its own job when patience runs out. One that is stuck gets this much longer.
constexpr Millis init_patience = 2s;
// poll's clock stops during suspend, and the deadlines' clock does not.
constexpr Millis longest_wait = 5s;
// One statvfs for all jobs, whose folders share a disk.
constexpr Millis disk_check_period = 100ms;
constexpr Millis tidying_period = 1s;

Fd lock_folder(const std::string& folder) {
    Fd lock = open_file(folder + "/launcher.lock", O_RDWR | O_CREAT);
    // Waits for a launcher that is on its way out. The node bounds the wait.
    if (flock(lock.get(), LOCK_EX) != 0) throw os_error("lock " + folder);
    return lock;
}

Fd listen_in(const std::string& folder) {
    const Fd opened = open_file(folder, O_PATH | O_DIRECTORY);
    const sockaddr_un address = socket_address(opened);
    unlinkat(opened.get(), socket_name, 0);
    Fd listener{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0) {
        throw os_error("listen in " + folder, "keep the node's folder on a local disk");
    }
    return listener;
}

class Launcher {
public:
    Launcher(const std::string& folder, Patience patience)
        : patience_(patience),
          lock_(lock_folder(folder)),
          journal_(folder + "/launcher.journal"),
          listener_(listen_in(folder)),
          signals_(open_signals()) {
        Pipe reports = make_pipe();
        reports_.emplace(std::move(reports.read_end));
        report_to_ = std::move(reports.write_end);
    }

    void serve(Fd first_node) {
        greet(std::move(first_node));
        while (!running_.empty() || !lent_.empty() || (!stopping_ && (node_ || guards_results()))) turn();
    }

private:
    struct Running {
        pid_t init = 0;
        std::string folder;
        Limits limits;
        Millis began{};
        Usage usage;  // as last reported
        bool fenced = false, yields = false, in_snapshot = false;
        bool saw_full_disk = false;
        bool killed = false;
        const char* ended_because = nullptr;  // set when the launcher, not the node, chose to end it
        std::optional<Millis> kill_init_at;
    };

    // On a full disk, exits that the node has not heard of are only in memory.
    bool guards_results() const { return give_up_at_ && !journal_.is_saved() && !journal_.jobs().empty(); }

    void turn() {
        const short node_events = node_ && node_->has_unsent() ? POLLIN | POLLOUT : POLLIN;
        pollfd watched[] = {{.fd = reports_->fd(), .events = POLLIN},
                            {.fd = signals_.get(), .events = POLLIN},
                            {.fd = node_ ? node_->fd() : -1, .events = node_events},
                            {.fd = listener_.get(), .events = POLLIN}};
        poll(watched, std::size(watched), static_cast<int>(time_to_wait().count()));
        if (watched[0].revents != 0) on_reports();
        if (watched[1].revents != 0) on_signals();
        if (watched[2].revents != 0) on_requests();
        if (watched[3].revents != 0) on_connection();
        on_time();
        journal_.save();
        if (node_) node_->flush();
    }

    Millis time_to_wait() const {
        const Millis now = steady_now();
        Millis until = now + longest_wait;
        if (give_up_at_) until = std::min(until, *give_up_at_);
        if (!running_.empty()) until = std::min(until, next_disk_check_);
        if (!dying_.empty()) until = std::min(until, dying_.begin()->first);
        return std::max(until - now, 0ms);
    }

    void on_time() {
        const Millis now = steady_now();
        if (give_up_at_ && now >= *give_up_at_) {
            give_up_at_.reset();
            end_all("the job was ended because its node stayed away too long");
        }
        while (!dying_.empty() && dying_.begin()->first <= now) {
            ::kill(dying_.begin()->second, SIGKILL);
            dying_.erase(dying_.begin());
        }
        if (cgroups_ && now >= next_tidying_) {
            next_tidying_ = now + tidying_period;
            cgroups_->tidy(now);
        }
        if (!running_.empty() && now >= next_disk_check_) {
            next_disk_check_ = now + disk_check_period;
            if (disk_is_full(running_.begin()->second.folder)) note_full_disk();
        }
    }

    void note_full_disk() {
        for (auto& [name, job] : running_) job.saw_full_disk = true;
    }

    void on_connection() {
        // What the last node asked for belongs in the greeting.
        if (node_) on_requests();
        Fd connection{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
        if (connection) greet(std::move(connection));
    }

    void greet(Fd connection) {
        node_.emplace(std::move(connection));
        node_->send(Greeting{.pid = getpid(),
                             .jobs = journal_.jobs(),
                             .can_freeze = true,
                             .can_limit = true,
                             .can_surround = true,
                             .can_host_gangs = true,
                             .can_protect = true});
        node_configured_ = false;
        give_up_at_.reset();
        forget_nodes_pauses();
    }

    // Nobody would end a snapshot, or notice the owner.
    void forget_nodes_pauses() {
        owner_present_ = true;
        for (auto& [name, job] : running_) {
            if (std::exchange(job.in_snapshot, false) || job.yields) send_pauses(job);
        }
    }

    void send_pauses(const Running& job) const {
        send_word(job.init, Paused{job.in_snapshot || (job.yields && owner_present_)});
    }

    void on(const Freeze& freeze) {
        if (freeze.name.empty()) owner_present_ = freeze.frozen;
        for (auto& [name, job] : running_) {
            if (name == freeze.name) job.in_snapshot = freeze.frozen;
            job.yields = job.yields || freeze.name.empty();  // the machine may only now have become a desktop
            if (name == freeze.name || freeze.name.empty()) send_pauses(job);
        }
    }

    void on_requests() {
        bool open = node_->fill();
        try {
            while (const auto request = node_->next<Request>())
                std::visit([this](const auto& held) { on(held); }, *request);
        } catch (const Error&) {
            open = false;  // a malformed request must not cost the jobs their launcher
        }
        if (open) return;
        node_.reset();
        forget_nodes_pauses();
        give_up_at_ = steady_now() + patience_.without_node;
    }

    void on(const Launch& launch) {
        if (journal_.jobs().contains(launch.name)) return;
        try {
            if (stopping_) throw Error{"the node is stopping", "run the job again"};
            if (journal_.jobs().size() >= max_jobs)
                throw Error{fmt::format("the launcher already holds {} jobs", max_jobs), "run fewer at once"};
            const pid_t init = start_limited(launch);
            running_[launch.name] = {.init = init,
                                     .folder = launch.folder,
                                     .limits = launch.limits,
                                     .began = steady_now(),
                                     .fenced = launch.run_until.has_value(),
                                     .yields = launch.yields};
            if (launch.yields && owner_present_) send_word(init, Paused{true});
            names_[init] = launch.name;
            journal_.started(launch.name);
        } catch (const Error& error) {
            announce({launch.name, failed(error, true)});
        }
    }

    pid_t start_limited(const Launch& launch) {
        std::optional<Cgroup> cgroup;
        with_cgroups([&] { cgroup = cgroups_->lend(launch.limits); });
        try {
            const pid_t init =
                start_init(launch, cgroup ? &*cgroup : nullptr, report_to_, patience_.after_sigterm);
            if (cgroup) lent_.emplace(init, std::move(*cgroup));
            return init;
        } catch (const Error&) {
            if (cgroup) cgroups_->take_back(std::move(*cgroup), steady_now());
            throw;
        }
    }

    void on(const Configure& configure) {
        node_configured_ = true;
        limiting_ = {};
        use_cgroups_ = configure.use_cgroups;
        if (!use_cgroups_) note({"polling", "the node's setting `cgroups` is false"});
        with_cgroups([&] {
            if (!cgroups_) cgroups_.emplace(configure.cgroup);
        });
        use_cgroups_ = use_cgroups_ && cgroups_;
    }

    // A job for which there is no cgroup is polled.
    template <class Use>
    void with_cgroups(Use use) {
        if (!use_cgroups_) return;
        try {
            use();
            note({cgroups_->method()});
        } catch (const Error& error) {
            note({"polling", error.cure.empty() ? error.message : error.message + "; " + error.cure});
        }
    }

    void note(const Limiting& limiting) {
        if (limiting.method == std::exchange(limiting_, limiting).method) return;
        if (node_ && node_configured_) node_->send(Event{limiting});
    }

    void on(const Kill& kill) {
        const auto job = running_.find(kill.name);
        if (job == running_.end()) return;
        job->second.killed = true;
        terminate(job->second, kill.dismissal);
    }

    void on(const Extend& extend) {
        const auto job = running_.find(extend.name);
        if (job != running_.end() && job->second.fenced)
            send_word(job->second.init, RunUntil{extend.run_until});
    }

    void on(const Forget& forget) {
        if (!running_.contains(forget.name)) journal_.forget(forget.name);
    }

    void on(Stop) {
        stopping_ = true;
        listener_ = Fd{};
        end_all("the job was ended because its node stopped");
    }

    void end_all(const char* because) {
        for (auto& [name, job] : running_) {
            job.ended_because = because;
            terminate(job);
        }
    }

    void terminate(Running& job, const std::optional<Dismissal>& dismissal = {}) {
        const Millis deadline =
            steady_now() + (dismissal ? dismissal->grace : patience_.after_sigterm) + init_patience;
        if (job.kill_init_at && *job.kill_init_at <= deadline) return;
        if (job.kill_init_at) dying_.erase({*job.kill_init_at, job.init});
        dismissal ? send_word(job.init, *dismissal) : void(::kill(job.init, SIGTERM));
        job.kill_init_at = deadline;
        dying_.emplace(*job.kill_init_at, job.init);
    }

    void on_reports() {
        reports_->fill();
        // It would pile up for a node that stands still.
        const bool wants_usage = node_ && node_configured_ && !node_->has_unsent();
        while (auto event = reports_->next<Event>()) {
            if (auto* exited = std::get_if<Exited>(&*event)) {
                finish(std::move(*exited));
            } else if (const auto* measured = std::get_if<Measured>(&*event)) {
                running_.at(measured->name).usage = measured->usage;
                if (wants_usage) node_->send(*event);
            } else if (node_) {
                node_->send(*event);
            }
        }
    }

    void on_signals() {
        while (const auto signal = next_signal(signals_)) {
            if (signal->ssi_signo == SIGTERM || signal->ssi_signo == SIGINT) on(Stop{});
        }
        // A job ends with its init's report, so the slow teardown of its namespaces holds nothing up.
        int status = 0;
        for (pid_t init = 0; (init = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (names_.contains(init)) on_reports();
            if (names_.contains(init)) finish({names_[init], unreported_exit(names_[init], status)});
            if (auto lent = lent_.extract(init)) cgroups_->take_back(std::move(lent.mapped()), steady_now());
        }
    }

    Exit unreported_exit(const std::string& name, int status) const {
        const Running& job = running_.at(name);
        if (job.kill_init_at) return {.signal = SIGKILL};
        Exit exit = failed({fmt::format("the job's sandbox was ended from outside (wait status {})", status),
                            "check the system's log for a lack of memory"},
                           true);
        exit.user_time = job.usage.user_time;
        exit.system_time = job.usage.system_time;
        exit.wall_time = steady_now() - job.began;
        // Killing the job's processes frees nothing of /dev/shm, so the kernel may take its init too.
        if (lent_.contains(job.init)) blame_memory(shortage_in(lent_.at(job.init)), job.limits, exit);
        return exit;
    }

    void finish(Exited exited) {
        const Running job = running_.at(exited.name);
        running_.erase(exited.name);
        names_.erase(job.init);
        if (job.kill_init_at) dying_.erase({*job.kill_init_at, job.init});
        exited.exit.killed = job.killed;
        if (job.ended_because != nullptr) {
            exited.exit.failure = failed({job.ended_because, "run the job again"}, true).failure;
            exited.exit.machine_fault = true;
        }
        blame_disk(job, exited.exit);
        announce(exited);
    }

    // Most programs ignore a failed write, so not even success counts if the disk is full at the end.
    void blame_disk(const Running& job, Exit& exit) {
        exit.disk_full = exit.disk_full || disk_is_full(job.folder);
        if (exit.disk_full) note_full_disk();  // the node may free this folder before the next check
        const bool succeeded = exit.code == 0 && exit.signal == 0 && exit.failure.empty();
        exit.disk_full = exit.disk_full || (job.saw_full_disk && !succeeded);
        if (exit.exceeded == Limit::disk) exit.disk_full = false;
    }

    void announce(const Exited& exited) {
        journal_.exited(exited.name, exited.exit);
        if (node_) node_->send(Event{exited});
    }

    Patience patience_;
    Fd lock_;
    Journal journal_;
    Fd listener_;
    Fd signals_;
    std::optional<Channel> reports_;  // one pipe for all inits, so a job costs no descriptor
    Fd report_to_;
    std::optional<Channel> node_;
    std::optional<Millis> give_up_at_;
    Millis next_disk_check_{};
    bool stopping_ = false, owner_present_ = true;

    // These three hold only inits that have not been reaped, so their pids are safe to signal.
    std::map<std::string, Running> running_;
    std::map<pid_t, std::string> names_;
    std::set<std::pair<Millis, pid_t>> dying_;

    bool node_configured_ = false, use_cgroups_ = false;
    Limiting limiting_;
    std::optional<Cgroups> cgroups_;
    std::map<pid_t, Cgroup> lent_;  // by init, until that is reaped
    Millis next_tidying_{};
};

// Every signal is blocked and has its default action, which is what the inits start with too.
void reset_signals() {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);
    // The bare system call, because glibc's will not touch two signals that posix_spawn leaves ignored.
    const std::uint64_t default_action[4] = {};
    for (int signal = 1; signal < NSIG; ++signal)
        syscall(SYS_rt_sigaction, signal, default_action, nullptr, sizeof(std::uint64_t));
}

void leave_the_node() {
    reset_signals();
    const pid_t child = fork();
    if (child < 0) throw os_error("start the job launcher", "check the limit on processes");
    if (child > 0) _exit(0);
    setsid();
    umask(077);
    prctl(PR_SET_NAME, "grid-launcher");
    if (chdir("/") != 0) throw os_error("enter /");
}

}  // namespace

int run(int argc, char** argv) {
    if (argc < 5) {
        std::fputs("grid: only a node starts the launcher; type `grid up`\n", stderr);
        return 2;
    }
    // Descriptors 0 to 2 stay taken, so that an init's own never collide with its job's.
    Fd node{fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
    dup2(STDOUT_FILENO, STDIN_FILENO);
    std::optional<Launcher> launcher;
    try {
        leave_the_node();
        launcher.emplace(argv[2], Patience{parse_duration(argv[3]), parse_duration(argv[4])});
    } catch (const Error& error) {
        Channel channel(std::move(node));
        channel.send(Greeting{.error = error});
        channel.flush();
        return 1;
    }
    launcher->serve(std::move(node));
    return 0;
}

}  // namespace grid::launcher
