#include "base/spelling.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"

namespace grid {
namespace {

// Levenshtein's, with swaps: the "optimal string alignment" distance.
std::size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<std::size_t> row(b.size() + 1), above(row), two_above(row);
    std::iota(row.begin(), row.end(), 0);
    for (std::size_t i = 1; i <= a.size(); ++i) {
        two_above.swap(above);
        above.swap(row);
        row[0] = i;
        for (std::size_t j = 1; j <= b.size(); ++j) {
            row[j] = std::min({above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), above[j] + 1, row[j - 1] + 1});
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = std::min(row[j], two_above[j - 2] + 1);
        }
    }
    return row.back();
}

}  // namespace

std::optional<std::string> nearest_name(std::string_view typed, const std::vector<std::string>& names,
                                        std::size_t max_slips) {
    const std::string word = lower(typed);
    std::optional<std::string> nearest;
    std::size_t fewest = max_slips + 1;
    for (const std::string& name : names) {
        const std::size_t shorter = std::min(word.size(), name.size());
        if (std::max(word.size(), name.size()) - shorter >= fewest) continue;
        const std::size_t slips = edit_distance(word, lower(name));
        if (slips >= std::min(fewest, shorter)) continue;
        fewest = slips;
        nearest = name;
    }
    return nearest;
}

std::string_view typography_in(std::string_view text) {
    static constexpr std::pair<std::string_view, std::string_view> marks[] = {
        {"\u201c", "a curly quote"},
        {"\u201d", "a curly quote"},
        {"\u2018", "a curly quote"},
        {"\u2019", "a curly quote"},
        {"\u2013", "a long dash"},
        {"\u2014", "a long dash"},
        {"\u00a0", "a no-break space"},
        {"\u200b", "an invisible space"},
        {"\ufeff", "an invisible byte order mark"}};
    // One pass settles most rows, of which there may be millions.
    if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return {};
    for (const auto& [mark, name] : marks) {
        if (text.find(mark) != std::string_view::npos) return name;
    }
    return {};
}

}  // namespace grid
