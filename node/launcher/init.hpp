#pragma once

#include <sys/signalfd.h>
#include <sys/types.h>

#include "base/file.hpp"
#include "node/launcher/cgroups.hpp"

namespace grid::launcher {

// Forks the first process of a new sandbox and returns at once; all slow work happens there. It writes
// framed Events to the pipe `reports`, the last an Exited. It keeps the job's Fence and Warden, passes other
// signals on to the job, and kills it `after_sigterm` after a SIGTERM. The caller has one thread and all
// signals blocked. Throws Error.
pid_t start_init(const Launch& launch, const Cgroup* cgroup, const Fd& reports, Millis after_sigterm);

// The launcher and its inits wait in the same way.
struct Pipe {
    Fd read_end;  // never blocks
    Fd write_end;
};
Pipe make_pipe();
// And the three standard ones.
void close_all_but(std::vector<int> kept);
Fd open_signals();
std::optional<signalfd_siginfo> next_signal(const Fd& signals);

}  // namespace grid::launcher
