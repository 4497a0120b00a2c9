#pragma once

// Joining with nobody at the keyboard: from a token in a file, perhaps on a copy of another machine's disk.

#include <optional>
#include <string>

#include "gossip/token.hpp"

namespace grid::node {

// Moves the folder's state out of the way if it was made on another machine, and returns where to.
std::optional<std::string> set_clone_aside(const std::string& folder, const std::string& token_file);
// Records this machine's network cards, by which a clone is known. A failure costs only that.
void note_hardware(const std::string& folder);

// Nothing if the node has a pool, or there is no such file. It takes the file from other users' sight. Throws
// Error.
std::optional<gossip::Token> token_if_needed(const std::string& folder, const std::string& path);
// One that no other copy of a disk image has.
std::string spare_name();

}  // namespace grid::node
