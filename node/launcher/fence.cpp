#include "node/launcher/fence.hpp"

#include <sys/timerfd.h>
#include <unistd.h>

#include <csignal>

#include "base/error.hpp"

namespace grid::launcher {
namespace {

// SIGSTOP does not last: a SIGCONT that was on its way, or one from a timer of the job's, undoes it.
constexpr Millis refreeze_period = 50ms;

}  // namespace

Fence::Fence(Millis run_until) : timer_(timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC)), run_until_(run_until) {
    GRID_ASSERT(getpid() == 1);
    if (!timer_) throw os_error("make a timer");
    wake_at(run_until_);
}

void Fence::enforce() {
    if (paused_ || has_run_out()) {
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
