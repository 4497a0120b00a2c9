#include "job/ids.hpp"

#include <charconv>

#include "base/error.hpp"

namespace grid::job {

Selector Selector::parse(std::string_view text) {
    Selector selector;
    auto read = std::from_chars(text.begin(), text.end(), selector.batch);
    if (read.ec == std::errc{} && read.ptr != text.end() && *read.ptr == '.') {
        read = std::from_chars(read.ptr + 1, text.end(), selector.proc.emplace());
    }
    if (read.ec != std::errc{} || read.ptr != text.end()) {
        throw Error{fmt::format("\"{}\" is not a job id", printable(text.substr(0, 80))),
                    "name a batch, such as 7, or one of its jobs, such as 7.0"};
    }
    return selector;
}

}  // namespace grid::job
