#pragma once

// A node restarts by executing `grid node` in its own process. To the pool that is a crash, and the
// launcher keeps the jobs; but the pid, the folder's lock and the terminal carry on.

#include <optional>
#include <string>

namespace grid::node {

// What one run leaves to the next, which may be of another release.
struct Handover {
    std::string program;  // the path by which the node was started
    int lock_fd = -1;
    int report_fd = -1;  // to a `grid up` that still waits
    bool foreground = false;
    int failures = 0;  // restarts in quick succession that its disk forced
};

// Nothing unless this process has just restarted. Call it once, before any thread is started.
std::optional<Handover> take_handover();
// The path by which this process was started. Call it before leaving the working directory.
std::string own_program();

// Returns only by throwing Error, and then nothing has changed.
[[noreturn]] void execute(const std::string& binary, const std::string& folder, const Handover& handover);

}  // namespace grid::node
