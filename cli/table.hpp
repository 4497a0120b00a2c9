#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace grid::cli {

// Lines up columns of users' text. A long listing is taken a page at a time; its columns only ever widen.
class Table {
public:
    using Row = std::vector<std::string>;

    explicit Table(Row headings);
    void add(Row row);
    // The rows added since the last call. The headings come with the first of them.
    std::string take();

private:
    std::vector<std::size_t> widths_;
    std::vector<Row> pending_;
    bool has_rows_ = false;
};

// At most `width` characters, ending in "..." if some were cut.
std::string shortened(std::string_view text, std::size_t width);

}  // namespace grid::cli
