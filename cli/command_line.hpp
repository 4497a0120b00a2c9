#pragma once

#include <functional>
#include <optional>
#include <string>

#include "node/api/messages.hpp"

namespace grid::cli {

// The flags of `grid up` and `grid node`, as typed.
struct StartOptions {
    std::optional<std::string> join, join_file, name, listen;
    api::Settings attributes, settings;
    GRID_FIELDS(join, join_file, name, listen, attributes, settings)
};

// The commands that start or stop a node, which the rest of the CLI cannot see. Each returns the exit
// status or throws Error.
struct NodeCommands {
    std::function<int(const StartOptions&)> up, node;  // `grid pool restore` may call `up`, too
    std::function<int(bool now)> down;
    std::function<int()> restart;
    std::function<int(bool json)> doctor;
};

// Does what the command line says, prints any error, and returns the exit status.
int run(int argc, char** argv, const NodeCommands& node_commands);

}  // namespace grid::cli
