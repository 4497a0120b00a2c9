#pragma once

#include "node/settings.hpp"

namespace grid::node {

// The defaults, if there is no such file. Throws Error, which names the file and the line.
Settings load_settings(const std::string& path);
void save_settings(const std::string& path, const Settings& settings);

}  // namespace grid::node
