#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace grid::cli {

// The name that `typed` was probably meant to be: one that it begins, or one a slip or two away.
std::optional<std::string> nearest_name(std::string_view typed, const std::vector<std::string>& names);

}  // namespace grid::cli
