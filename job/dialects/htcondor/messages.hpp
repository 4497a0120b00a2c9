#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/error.hpp"

namespace grid::job::htcondor {

struct Place {
    std::string_view file;  // outlives the reading
    std::uint32_t line = 0;
    std::string text() const;
};

// The cure points out any pasted character in the message, since it looks like a plain one.
[[noreturn]] void fail(const Place& place, std::string_view message, std::string cure);

// Runs work that knows nothing of files and lines, and adds them to its errors.
template <class Work>
auto located(const Place& place, Work work) {
    try {
        return work();
    } catch (Error& error) {
        error.message = place.text() + ": " + error.message;
        throw;
    }
}

// Users' text for a message: quoted, printable and short.
std::string shown(std::string_view text);

class Warnings {
public:
    // Only the first on one topic at one place is kept: a million jobs can repeat a mistake.
    void add(const Place& place, std::string_view topic, std::string_view message);
    bool is_full() const;
    std::vector<std::string> take();

private:
    std::set<std::tuple<std::string_view, std::uint32_t, std::string>> seen_;
    std::vector<std::string> messages_;
};

}  // namespace grid::job::htcondor
