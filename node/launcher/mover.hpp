#pragma once

// Saving a job's processes with CRIU, and restoring them. CRIU works inside the sandbox, so it neither saves
// nor rebuilds one: a restored job gets a new sandbox, made like any other.

#include "base/file.hpp"
#include "node/launcher/launch.hpp"

namespace grid::launcher {

// Empty if it is not installed.
std::string find_criu();
// Why no process can be moved here, as far as that is known without trying.
std::string why_no_criu();
// Saves and restores a trivial job, and says why that failed. Blocks. `scratch_folder` is replaced and then
// removed.
std::string rehearse_move(const std::string& scratch_folder, uid_t uid);

// An init's handle on the one process of its sandbox that stays root. That ends with this. All throw Error.
class Mover {
public:
    // Before the mounts are made.
    explicit Mover(const Launch& launch);
    // After that, while the init is root. These are the pipes that the job writes to.
    void start(const Fd& out, const Fd& err);

    // These two block. Saving ends the processes; restored ones are stopped.
    void save(pid_t main) const { ask(main); }
    pid_t restore() const { return ask(0); }

private:
    pid_t ask(pid_t main) const;

    const Launch& launch_;
    Fd images_, socket_;
};

}  // namespace grid::launcher
