#pragma once

#include <deque>
#include <string>

#include "job/dialects/htcondor/lines.hpp"
#include "job/dialects/htcondor/macros.hpp"
#include "job/dialects/htcondor/rows.hpp"

namespace grid::job::htcondor {

// The rows numbered first, first + step, and so on, below end.
struct Slice {
    std::size_t first = 0, end = 0, step = 1;
    std::size_t size() const { return first < end ? (end - first - 1) / step + 1 : 0; }
};

// queue [COUNT] [VARIABLES (in | from | matching) [SLICE] ITEMS]. A statement without items has one empty
// row.
struct Queue {
    Place place;
    Proc count = 1;  // of jobs for each row
    Items items;
    Slice slice;
    std::deque<std::string> texts;  // what the rows point into
};

// `text` follows the word queue. A list in brackets may go on in `lines`. Names of item files join `files`.
Queue read_queue(std::string_view text, const Place& place, LineReader& lines, Macros& macros,
                 std::deque<std::string>& files, Warnings& warnings);

}  // namespace grid::job::htcondor
