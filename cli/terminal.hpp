#pragma once

// What a terminal can show. Output that goes elsewhere is never cut, coloured or drawn over.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace grid::cli {

struct Screen {
    std::size_t columns = 0, rows = 0;
    bool colours = false;
    bool moves = false;  // its cursor can be moved
};
// Empty unless the file is a terminal.
std::optional<Screen> screen_of(int fd);

enum class Colour : std::uint8_t { none = 0, bold = 1, red = 31, green = 32, yellow = 33, cyan = 36 };
std::string painted(std::string text, Colour colour, const std::optional<Screen>& screen);

// In columns, of printable text.
std::size_t width_of(std::string_view text);
// How many of its bytes fit into `width`.
std::size_t bytes_within(std::string_view text, std::size_t width);
// At most `width` columns, ending in "..." if some were cut.
std::string shortened(std::string_view text, std::size_t width);
// The same, keeping the end.
std::string shortened_in_front(std::string_view text, std::size_t width);

}  // namespace grid::cli
