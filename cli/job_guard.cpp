#include "cli/job_guard.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "cli/output.hpp"
#include "node/api/client.hpp"

namespace grid::cli {
namespace {

// A submit is usually answered in milliseconds, and whoever pressed Ctrl-C wants their prompt back.
constexpr Millis submit_grace = 5s;
// Just longer than a node tries to reach a new coordinator.
constexpr Millis remove_patience = 20s;

sigset_t ending_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    // Blocking SIGPIPE turns a closed stdout into a failed write.
    for (const int signal : {SIGINT, SIGTERM, SIGPIPE}) sigaddset(&signals, signal);
    struct sigaction hangup {};
    sigaction(SIGHUP, nullptr, &hangup);
    if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // nohup asks to go on
    return signals;
}

void remove_job(const std::string& node_folder, const std::string& id) {
    try {
        api::Client(node_folder, remove_patience)
            .call(api::Remove{{.ids = {id}, .reason = "grid run was interrupted"}});
    } catch (const Error& error) {
        report({fmt::format("job {} was not removed: {}", id, error.message),
                fmt::format("type `grid rm {}`", id)});
    }
}

}  // namespace

JobGuard::JobGuard(std::string node_folder) : node_folder_(std::move(node_folder)) {
    const sigset_t signals = ending_signals();
    signals_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC));
    stop_ = Fd(eventfd(0, EFD_CLOEXEC));
    if (!signals_ || !stop_) throw os_error("watch for Ctrl-C");
    pthread_sigmask(SIG_BLOCK, &signals, &old_mask_);
    watcher_ = std::thread([this] { watch(); });
}

JobGuard::~JobGuard() {
    eventfd_write(stop_.get(), 1);
    watcher_.join();
    pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr);
}

void JobGuard::watch() {
    std::array<pollfd, 2> watched{{{signals_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
    while (poll(watched.data(), watched.size(), -1) < 0) GRID_ASSERT(errno == EINTR);
    signalfd_siginfo arrived{};
    if (watched[0].revents != 0 && read(signals_.get(), &arrived, sizeof arrived) > 0) {
        abandon(static_cast<int>(arrived.ssi_signo));
    }
}

void JobGuard::abandon(int signal) {
    leaving_.lock();  // for good: a second caller waits here for the exit
    if (id_.wait_for(submit_grace) == std::future_status::ready) {
        remove_job(node_folder_, id_.get());
    } else {
        report({"interrupted before the pool answered", "see with `grid jobs` whether the job was queued"});
    }
    // Other threads may be blocked on the node or on a full pipe, so nothing can be unwound.
    std::_Exit(exit_signal + signal);
}

}  // namespace grid::cli
