#pragma once

#include <sys/signalfd.h>
#include <sys/types.h>

#include <optional>

#include "base/file.hpp"
#include "base/units.hpp"

namespace grid::launcher {

// For the launcher: gives an init's Fence a later time. If that is lost, the job only freezes early.
void send_extension(pid_t init, Millis run_until);

// Keeps every other process of the caller's pid namespace from running past a time. The sandbox's init owns
// it, so it needs neither cgroups nor a node or launcher that is awake.
class Fence {
public:
    // Throws Error.
    explicit Fence(Millis run_until);

    // Call `enforce` when this is readable, and after `take`.
    int fd() const { return timer_.get(); }
    bool has_run_out() const { return steady_now() >= run_until_; }
    const std::optional<Millis>& frozen_since() const { return frozen_since_; }

    // False unless the signal came from send_extension.
    bool take(const signalfd_siginfo& signal);
    // Freezes or thaws, as the time demands.
    void enforce();

private:
    void wake_at(Millis time) const;

    Fd timer_;
    Millis run_until_;
    std::optional<Millis> frozen_since_;
};

}  // namespace grid::launcher
