#pragma once

#include <optional>

#include "base/file.hpp"
#include "base/units.hpp"

namespace grid::launcher {

// Keeps every other process of the caller's pid namespace from running past a time, or while it is paused.
// The sandbox's init owns it, so it needs neither cgroups nor a node or launcher that is awake.
class Fence {
public:
    // Throws Error.
    explicit Fence(Millis run_until);

    // Call `enforce` when this is readable, and after any change.
    int fd() const { return timer_.get(); }
    bool has_run_out() const { return steady_now() >= run_until_; }
    const std::optional<Millis>& frozen_since() const { return frozen_since_; }

    void extend(Millis run_until) { run_until_ = std::max(run_until_, run_until); }
    void pause(bool paused) { paused_ = paused; }
    // Freezes or thaws, as the time demands.
    void enforce();

private:
    void wake_at(Millis time) const;

    Fd timer_;
    Millis run_until_;
    bool paused_ = false;
    std::optional<Millis> frozen_since_;
};

}  // namespace grid::launcher
