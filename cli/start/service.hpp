#pragma once

// The system's node as a systemd service. `grid up` passes its flags to it over a socket, and hears the
// verdict there.

#include "base/file.hpp"
#include "cli/command_line.hpp"

namespace grid::cli {

// This is root, with no GRID_DIR, under systemd.
bool wants_service();
// Installs the units if need be, starts the node with these flags, and returns the connection to it. Throws
// Error.
Fd start_service(const StartOptions& options);
// From now on it starts at every boot, or else it stops trying. Throws Error.
void settle_service(bool has_started);

// In the service: the connection to a `grid up` that waits, whose flags replace `options`; or nothing.
Fd hear_flags(StartOptions& options);

}  // namespace grid::cli
