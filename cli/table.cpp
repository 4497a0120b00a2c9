#include "cli/table.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::cli {
namespace {

constexpr std::size_t column_gap = 2;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; }

std::size_t width_of(std::string_view text) {
    return static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
}

}  // namespace

Table::Table(Row headings) : widths_(headings.size()) {
    add(std::move(headings));
    has_rows_ = false;
}

void Table::add(Row row) {
    GRID_ASSERT(row.size() == widths_.size());
    for (std::size_t i = 0; i < row.size(); ++i) {
        row[i] = printable(row[i]);
        widths_[i] = std::max(widths_[i], width_of(row[i]));
    }
    pending_.push_back(std::move(row));
    has_rows_ = true;
}

std::string Table::take() {
    std::string text;
    if (!has_rows_) return text;
    for (const Row& row : std::exchange(pending_, {})) {
        for (std::size_t i = 0; i < row.size(); ++i) {
            text += row[i];
            text.append(widths_[i] - width_of(row[i]) + column_gap, ' ');
        }
        text.erase(text.find_last_not_of(' ') + 1);
        text += '\n';
    }
    return text;
}

std::string shortened(std::string_view text, std::size_t width) {
    constexpr std::string_view mark = "...";
    if (width_of(text) <= width) return std::string(text);
    std::size_t end = 0;
    for (std::size_t characters = mark.size();; ++end) {
        if (starts_character(text[end]) && ++characters > width) break;
    }
    return fmt::format("{}{}", text.substr(0, end), mark);
}

}  // namespace grid::cli
