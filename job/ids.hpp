#pragma once

#include <optional>
#include <string>

#include "job/batch.hpp"

namespace grid::job {

struct JobId {
    BatchId batch = 0;
    Proc proc = 0;
    auto operator<=>(const JobId&) const = default;
    std::string text() const { return fmt::format("{}.{}", batch, proc); }
    GRID_FIELDS(batch, proc)
};

// What users type: a batch ("7") or one job ("7.0").
struct Selector {
    BatchId batch = 0;
    std::optional<Proc> proc;
    auto operator<=>(const Selector&) const = default;

    // Throws Error.
    static Selector parse(std::string_view text);
    std::string text() const { return proc ? JobId{batch, *proc}.text() : std::to_string(batch); }
    GRID_FIELDS(batch, proc)
};

}  // namespace grid::job
