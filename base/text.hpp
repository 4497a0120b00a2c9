#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

namespace grid {

// Letter case here means ASCII's.
std::string lower(std::string_view text);
bool same_ignoring_case(std::string_view a, std::string_view b);
struct LessIgnoringCase {
    using is_transparent = void;
    bool operator()(std::string_view a, std::string_view b) const;
};

std::string_view trim(std::string_view text);
// The trimmed, non-empty pieces between any of the separators.
std::vector<std::string> split_list(std::string_view text, std::string_view separators = ",");
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

// Shows control characters as \n or \x1b, so that users' text cannot forge a line or drive a terminal.
std::string printable(std::string_view text);
std::string to_hex(std::string_view bytes);

}  // namespace grid
