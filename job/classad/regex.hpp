#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "job/classad/evaluator.hpp"

namespace grid::classad {

// A PCRE2 pattern whose work comes out of an evaluation's budget. Throws OverBudget.
class Regex {
public:
    // Of the options, i, m, s and x have Perl's meanings, and the rest are ignored.
    Regex(std::string_view pattern, std::string_view options, Budget& budget);
    ~Regex();
    bool valid() const;

    bool search(std::string_view subject, std::size_t start = 0);
    // A part of the subject of the last search, which matched. Nothing past the last group that took part.
    std::optional<std::string_view> group(std::size_t index) const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace grid::classad
