#pragma once

#include "job/batch.hpp"

namespace grid::job {

// The submit language says more than grid can do. Throws Error for a batch that would run as something other
// than was asked for, and returns a warning for each command that is stored but has no effect.
std::vector<std::string> check_support(const Batch& batch, std::uint32_t pool_format = UINT32_MAX);

// A warning that names what the jobs ask for and grid does not do. Empty if there is nothing.
std::string unhonoured(BatchReader& jobs);

}  // namespace grid::job
