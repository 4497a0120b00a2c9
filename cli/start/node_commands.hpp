#pragma once

#include <sys/types.h>

#include "cli/command_line.hpp"

namespace grid::cli {

int up(const StartOptions& options);
int run_node(const StartOptions& options);
int down(bool now);
int restart();
int doctor(bool json);

// The process of the node in that folder. Throws Error, with `cure` if there is none.
pid_t running_node(const std::string& folder, const std::string& cure);

}  // namespace grid::cli
