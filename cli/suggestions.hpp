#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace grid::cli {

// The name that `typed` was probably meant to be: one that it begins, or one a slip or two away.
std::optional<std::string> likely_name(std::string_view typed, const std::vector<std::string>& names);

// "did you mean `BEFORE NAME`?", if one of `names` is near to what was typed, and is not just that.
std::optional<std::string> did_you_mean(std::string_view before, std::string_view typed,
                                        const std::vector<std::string>& names);

}  // namespace grid::cli
