#include "cli/table.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::cli {
namespace {

constexpr std::size_t gap = 2, note_indent = 4;
// One huge cell must not push every row off to the right.
constexpr std::size_t widest_padding = 100;
// A column is cut to this before a spare one is left out.
constexpr std::size_t fair_width = 18;
constexpr std::size_t least_width = 4;

std::size_t total_width(const std::vector<std::size_t>& widths, std::size_t each_at_most = SIZE_MAX) {
    std::size_t total = 0;
    for (const std::size_t width : widths) total += width == 0 ? 0 : std::min(width, each_at_most) + gap;
    return total - gap;
}

// The end of a path says more than its start.
std::string fitted(const std::string& cell, std::size_t width) {
    const std::size_t start = cell.find_first_not_of(' ');
    if (start >= width || cell[start] != '/' || cell.find(' ', start) != std::string::npos)
        return shortened(cell, width);
    return cell.substr(0, start) + shortened_in_front(std::string_view(cell).substr(start), width - start);
}

}  // namespace

Table::Table(Row headings, Row spare)
    : Table(std::move(headings), std::move(spare), screen_of(STDOUT_FILENO)) {}

Table::Table(Row headings, Row spare, std::optional<Screen> screen)
    : headings_(std::move(headings)),
      spare_(std::move(spare)),
      screen_(screen),
      columns_(headings_.size() - (headings_.back() == "NOTE" ? 1 : 0)) {
    for (std::size_t i = 0; i < columns_; ++i) widths_.push_back(width_of(headings_[i]));
}

void Table::add(Row row, Colours colours) {
    GRID_ASSERT(row.size() == headings_.size());
    for (std::string& cell : row) cell = printable(cell);
    for (std::size_t i = 0; i < columns_; ++i) {
        const std::size_t most = screen_ ? screen_->columns : widest_padding;
        if (widths_[i] != 0) widths_[i] = std::max(widths_[i], std::min(width_of(row[i]), most));
    }
    pending_.emplace_back(std::move(row), std::move(colours));
}

void Table::drop_spare_columns() {
    for (const std::string& heading : spare_) {
        if (!screen_ || total_width(widths_, fair_width) <= screen_->columns) return;
        const auto column =
            static_cast<std::size_t>(std::ranges::find(headings_, heading) - headings_.begin());
        if (column < columns_) widths_[column] = 0;
    }
}

// The widest give way first, but not the first column, which names the row. Then the last ones go.
std::vector<std::size_t> Table::fitted_widths() const {
    std::vector<std::size_t> widths = widths_;
    while (screen_ && total_width(widths) > screen_->columns) {
        auto widest = std::max_element(widths.begin() + 1, widths.end());
        if (widths.size() == 1 || widths.front() > std::max(*widest, fair_width)) widest = widths.begin();
        if (widths.size() > 1 && *widest <= least_width) {
            widths.pop_back();
        } else {
            --*widest;
        }
    }
    return widths;
}

std::string Table::lines_of(const Row& row, const Colours& colours,
                            const std::vector<std::size_t>& widths) const {
    const bool is_heading = &row == &headings_;
    const auto paint = [&](std::string text, std::size_t column) {
        const auto found = colours.find(headings_[column]);
        const Colour colour = found != colours.end() ? found->second : Colour::none;
        return painted(std::move(text), is_heading ? Colour::bold : colour, screen_);
    };
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) {
        if (widths[i] == 0) continue;
        std::string cell = screen_ ? fitted(row[i], widths[i]) : row[i];
        const std::size_t padding = widths[i] - std::min(widths[i], width_of(cell)) + gap;
        line += paint(std::move(cell), i) + std::string(padding, ' ');
    }
    const std::string note = columns_ < row.size() ? row.back() : "";
    const bool beside = !screen_ || total_width(widths) + gap + width_of(note) <= screen_->columns;
    if (beside && !note.empty()) line += paint(note, columns_);
    line.erase(line.find_last_not_of(' ') + 1);
    if (beside || note.empty() || is_heading) return line + '\n';
    const std::string indent(std::min(note_indent, screen_->columns), ' ');
    return fmt::format("{}\n{}{}\n", line, indent,
                       paint(shortened(note, screen_->columns - indent.size()), columns_));
}

std::string Table::take() {
    if (pending_.empty()) return "";
    if (!begun_) drop_spare_columns();
    const std::vector<std::size_t> widths = fitted_widths();
    std::string text = std::exchange(begun_, true) ? "" : lines_of(headings_, {}, widths);
    for (const auto& [row, colours] : std::exchange(pending_, {})) text += lines_of(row, colours, widths);
    return text;
}

}  // namespace grid::cli
