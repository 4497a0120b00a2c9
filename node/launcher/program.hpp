#pragma once

#include <sys/types.h>

#include "base/file.hpp"
#include "node/launcher/launch.hpp"

namespace grid::launcher {

// The code of an Error that the job would meet on any machine like this one.
inline constexpr const char* job_fault = "job";

struct Streams {
    int in = -1, out = -1, err = -1;
    bool terminal = false;  // `in` becomes the controlling one
};

// Of the CPU and the disk, for one thread or, with 0, this one. It only makes system calls.
void set_priorities(pid_t thread, bool lowest);

// Finds and starts the job's program, in a session of its own. Called inside the sandbox. Throws Error.
pid_t start_program(const Launch& launch, const Streams& streams);
// With the standard input that `launch` names.
pid_t start_program(const Launch& launch, const Fd& out, const Fd& err);

}  // namespace grid::launcher
