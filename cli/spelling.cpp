#include "cli/spelling.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"

namespace grid::cli {
namespace {

// Two swapped letters count as two slips.
constexpr std::size_t max_slips = 2;

std::size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<std::size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : a) {
        std::size_t diagonal = row[0]++;
        for (std::size_t i = 1; i < row.size(); ++i) {
            const std::size_t replaced = diagonal + (letter == b[i - 1] ? 0 : 1);
            diagonal = row[i];
            row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
        }
    }
    return row.back();
}

}  // namespace

std::optional<std::string> nearest_name(std::string_view typed, const std::vector<std::string>& names) {
    const std::string word = lower(typed);
    std::optional<std::string> nearest;
    std::size_t fewest = max_slips + 1;
    for (const std::string& name : names) {
        const std::size_t slips = name.starts_with(word) ? 1 : edit_distance(word, name);
        if (slips >= fewest || slips >= std::min(word.size(), name.size())) continue;
        fewest = slips;
        nearest = name;
    }
    return nearest;
}

}  // namespace grid::cli
