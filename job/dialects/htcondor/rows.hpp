#pragma once

// How a row of items becomes one value for each variable of a queue statement.

#include <string>
#include <string_view>
#include <vector>

#include "job/dialects/htcondor/messages.hpp"

namespace grid::job::htcondor {

struct Row {
    std::string_view text;
    std::uint32_t line = 0;
};

struct Items {
    std::vector<std::string> variables;
    std::string_view file;
    std::vector<Row> rows;
    // Of a table, whose fields may be quoted. Without one, commas and white space both separate.
    char separator = 0;

    // One for each variable; the last takes the rest of the row.
    void split(const Row& row, std::vector<std::string>& fields) const;
};

// For a table: which of comma, semicolon and tab its first row uses.
char table_separator(std::string_view row);
// All the fields of a table's row. Throws Error for a quote that is not closed.
std::vector<std::string> table_fields(std::string_view row, char separator);

// Drops a header and empty rows, and warns of each way in which the rest may be misread.
void tidy_rows(Items& items, Warnings& warnings);

}  // namespace grid::job::htcondor
