#pragma once

#include "node/home/folders.hpp"

namespace grid::node {

// Folders::apply, with this process's own rights.
std::vector<std::uint64_t> apply_steps(const std::vector<Step>& steps);

// What is left to append of `text`, given what a file has gained since it was measured. An append that was
// cut short is at the file's end; a whole one may have others' entries around it.
std::string_view unwritten_part(std::string_view text, std::string_view gained);

}  // namespace grid::node
