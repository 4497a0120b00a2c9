#pragma once

// The commands for images and for the health of machines.

#include "cli/options.hpp"

namespace grid::cli {

void add_image_command(Parser& parser);
void add_draining_commands(Parser& parser);
void add_compat_command(Parser& parser);

}  // namespace grid::cli
