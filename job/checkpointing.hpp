#pragma once

// How a job wants to be stopped, and what of its work is to follow it.

#include <csignal>

#include "base/units.hpp"
#include "job/batch.hpp"

namespace grid::job {

namespace attribute {
inline constexpr const char* checkpoint_interval = "CheckpointInterval";  // in seconds
inline constexpr const char* moves_process = "GridMovesProcess";
inline constexpr const char* evictions = "NumVacates";
// Set at its second eviction.
inline constexpr const char* prefers_always_on = "GridPrefersAlwaysOn";
}  // namespace attribute

// Enough to save a little state, and short for someone waiting on `rm`.
inline constexpr Millis short_grace = 5s;
inline constexpr Millis longest_grace = 10min;

struct Checkpointing {
    std::optional<int> exit_code;  // on which its files are saved, and it starts again
    std::optional<Millis> interval;
    bool at_eviction = false;
    bool process = false;                           // its memory too, through CRIU
    std::optional<std::vector<std::string>> files;  // or else all that are new or changed
    std::string outside;                            // one that was named, but is not in its folder
    int eviction_signal = SIGTERM, hold_signal = SIGTERM, removal_signal = SIGTERM;
    Millis grace = short_grace;  // at an eviction or a hold

    // A job that chooses its own moments has files that are whole only then.
    bool is_carried(bool carry_files) const {
        return at_eviction || (!exit_code && (interval || carry_files));
    }
    bool may_save(bool carry_files) const { return is_carried(carry_files) || exit_code || process; }
};

// What makes no sense counts as not said.
Checkpointing checkpointing_of(const classad::Ad& ad);

}  // namespace grid::job
