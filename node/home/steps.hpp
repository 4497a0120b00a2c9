#pragma once

#include "node/home/folders.hpp"

namespace grid::node {

// Folders::apply, with this process's own rights.
std::vector<std::uint64_t> apply_steps(const std::vector<Step>& steps);

// What is left to append of `text`, given what a file has gained since it was measured. Entries that are
// there whole are left out, and one that was cut short at the file's end is completed.
std::string_view unwritten_part(std::string_view text, std::string_view gained);

}  // namespace grid::node
