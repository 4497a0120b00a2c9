#pragma once

#include "cli/command_line.hpp"

namespace grid::cli {

int up(const StartOptions& options);
int run_node(const StartOptions& options);
int down(bool now);

}  // namespace grid::cli
