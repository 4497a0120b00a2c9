#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/terminal.hpp"

namespace grid::cli {

inline std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }
inline std::string count_or_dash(std::uint64_t count) { return count == 0 ? "-" : std::to_string(count); }

// Lines up columns of users' text, and fits them to the screen if there is one. A long listing is taken a
// page at a time; its columns only ever widen.
class Table {
public:
    using Row = std::vector<std::string>;
    using Colours = std::map<std::string, Colour>;  // by heading

    // A last column named NOTE gets a line of its own where it does not fit. On a narrow screen the `spare`
    // columns are left out, in that order.
    explicit Table(Row headings, Row spare = {});
    Table(Row headings, Row spare, std::optional<Screen> screen);

    void add(Row row, Colours colours = {});
    // The rows added since the last call. The headings come with the first of them.
    std::string take();

private:
    void drop_spare_columns();
    std::vector<std::size_t> fitted_widths() const;
    std::string lines_of(const Row& row, const Colours& colours,
                         const std::vector<std::size_t>& widths) const;

    Row headings_, spare_;
    std::optional<Screen> screen_;
    std::size_t columns_;              // apart from a note
    std::vector<std::size_t> widths_;  // 0 for one that is left out
    std::vector<std::pair<Row, Colours>> pending_;
    bool begun_ = false;
};

}  // namespace grid::cli
