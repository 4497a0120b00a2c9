#pragma once

// What helps to explain a mistyped word.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace grid {

// The first of the names that are fewest slips from `typed`, ignoring letter case. A slip is one letter
// added, left out, replaced or swapped with the next. Slips cannot make up a whole word.
std::optional<std::string> nearest_name(std::string_view typed, const std::vector<std::string>& names,
                                        std::size_t max_slips = 2);

// Names a character that comes with text pasted from a document, as in "a curly quote"; empty for none.
std::string_view typography_in(std::string_view text);

}  // namespace grid
