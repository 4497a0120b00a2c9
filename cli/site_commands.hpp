#pragma once

// The commands for images, and for the membership and health of machines.

#include "cli/options.hpp"
#include "node/api/member_messages.hpp"

namespace grid::cli {

void add_invite_command(Parser& parser);
int config_nodes(const api::ConfigNodes& request, bool json);
void add_image_command(Parser& parser);
void add_draining_commands(Parser& parser);
void add_pause_command(Parser& parser);
void add_compat_command(Parser& parser);

}  // namespace grid::cli
