#include "cli/suggestions.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/spelling.hpp"
#include "base/text.hpp"

namespace grid::cli {

std::optional<std::string> likely_name(std::string_view typed, const std::vector<std::string>& names) {
    if (auto near = nearest_name(typed, names, 1)) return near;
    const auto begun = std::ranges::find_if(
        names, [word = lower(typed)](const std::string& name) { return name.starts_with(word); });
    return typed.size() > 1 && begun != names.end() ? *begun : nearest_name(typed, names);
}

std::optional<std::string> did_you_mean(std::string_view before, std::string_view typed,
                                        const std::vector<std::string>& names) {
    const auto nearest = likely_name(typed, names);
    if (!nearest || *nearest == typed) return std::nullopt;
    return fmt::format("did you mean `{} {}`?", before, *nearest);
}

}  // namespace grid::cli
