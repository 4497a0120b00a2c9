#pragma once

// The part of Slurm's commands that prologs and health checks use. Each returns the exit status or throws
// Error.

#include "cli/options.hpp"

namespace grid::cli::slurm {

int sinfo(const Words& words);
int scontrol(const Words& words);

}  // namespace grid::cli::slurm
