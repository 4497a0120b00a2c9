#include "node/launcher/fence.hpp"

#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <csignal>

#include "base/error.hpp"

namespace grid::launcher {
namespace {

// SIGSTOP does not last: a SIGCONT that was on its way, or one from a timer of the job's, undoes it.
constexpr Millis refreeze_period = 50ms;

}  // namespace

// A queued signal, so that a job costs the launcher no descriptor.
void send_extension(pid_t init, Millis run_until) {
    sigqueue(init, SIGRTMIN, std::bit_cast<sigval>(run_until.count()));
}

Fence::Fence(Millis run_until) : timer_(timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC)), run_until_(run_until) {
    GRID_ASSERT(getpid() == 1);
    if (!timer_) throw os_error("make a timer");
    wake_at(run_until_);
}

bool Fence::take(const signalfd_siginfo& signal) {
    // A sender outside the namespace has no pid in it.
    if (static_cast<int>(signal.ssi_signo) != SIGRTMIN || signal.ssi_code != SI_QUEUE || signal.ssi_pid != 0)
        return false;
    run_until_ = std::max(run_until_, Millis(static_cast<Millis::rep>(signal.ssi_ptr)));
    return true;
}

void Fence::enforce() {
    if (has_run_out()) {
        kill(-1, SIGSTOP);
        frozen_since_ = frozen_since_.value_or(steady_now());
        return wake_at(steady_now() + refreeze_period);
    }
    if (std::exchange(frozen_since_, std::nullopt)) kill(-1, SIGCONT);
    wake_at(run_until_);
}

void Fence::wake_at(Millis time) const {
    const itimerspec when{.it_value = {time / 1s, std::chrono::nanoseconds(time % 1s).count()}};
    timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

}  // namespace grid::launcher
