#pragma once

#include <optional>
#include <string>

#include "base/units.hpp"

namespace grid::node {

// Resuming must take less than eviction, or hardly any frozen job would ever go on.
struct DesktopRules {
    Millis start_after = 5min, resume_after = 1min, evict_after = 5min;
    std::string input = "/dev/input";
    std::string terminals = "/dev";
    std::optional<double> load = 0.75;  // in cores; more than an idle session with a browser takes
};

}  // namespace grid::node
