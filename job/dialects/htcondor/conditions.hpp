#pragma once

#include <string_view>
#include <vector>

#include "job/dialects/htcondor/macros.hpp"

namespace grid::job::htcondor {

// The if, elif, else and endif lines of one file.
class Conditions {
public:
    explicit Conditions(Macros& macros) : macros_(macros) {}

    // False if the line is none of those.
    bool read(std::string_view line, const Place& place);
    bool is_skipping() const { return !open_.empty() && !open_.back().is_active; }
    // Returns the innermost if that had no endif.
    std::optional<Place> close_all();

private:
    struct Block {
        Place place;
        bool is_active = false;
        bool is_decided = false;  // no later branch can be taken
        bool has_else = false;
    };
    Block& innermost(std::string_view keyword, const Place& place);
    void enter_branch(Block& block, std::string_view condition, const Place& place);

    Macros& macros_;
    std::vector<Block> open_;
};

}  // namespace grid::job::htcondor
