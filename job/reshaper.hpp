#pragma once

#include "job/description.hpp"

namespace grid::job {

// What sorting amended jobs into shapes has taken, and what it leaves for the scheduler to do.
struct Effort {
    std::size_t runs_before = 0, runs_after = 0;
    std::size_t shapes = 0, shape_bytes = 0;  // that were parsed
    std::size_t cells = 0;                    // a long one counts as several
    bool limited = false;                     // to what one edit may take
};

// Finds the shapes of a batch's amended jobs, and remembers them for the next jobs with the same changes.
// Unless the changes bring in something that differs within a run, it looks at runs and not at jobs.
class Reshaper {
public:
    // `jobs` reads the description's batch. The references must outlive it.
    Reshaper(const Description& description, BatchReader& jobs, BatchId id, const std::string& owner,
             Effort& effort);
    ~Reshaper();

    // Of the jobs [first, end), with `changes` in the place of their own attributes. Throws Error once a
    // limited effort is too great.
    Shapes shapes_of(Proc first, Proc end, const Attributes& changes);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace grid::job
