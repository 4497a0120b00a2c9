#pragma once

#include <sys/types.h>

#include "base/file.hpp"
#include "node/launcher/launch.hpp"

namespace grid::launcher {

// The code of an Error that the job would meet on any machine like this one.
inline constexpr const char* job_fault = "job";

// Finds and starts the job's program, in a session of its own. Called inside the sandbox. Throws Error.
pid_t start_program(const Launch& launch, const Fd& out, const Fd& err);

}  // namespace grid::launcher
