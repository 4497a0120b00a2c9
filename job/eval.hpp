#pragma once

#include <cstdint>
#include <string_view>

#include "job/classad/classad.hpp"

namespace grid::job {

// Evaluates `expr` between two ads, each written as "[a = 1; b = 2]"; blank text is an empty ad. Throws
// Error, which says which of the three texts is bad.
classad::Value eval_text(std::string_view expr, std::string_view my, std::string_view target,
                         std::int64_t unix_time, std::uint64_t seed);

}  // namespace grid::job
