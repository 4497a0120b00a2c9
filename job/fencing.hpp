#pragma once

#include "job/batch.hpp"

namespace grid::job {

inline constexpr const char* fence_attribute = "FreezeWhenCutOff";

// Whether the job shares something with its replacement, so that two attempts must never run at once. A job's
// shape gives the same answer as all its attributes.
inline bool is_fenced(const Attributes& job) {
    const auto asked = job.find(fence_attribute);
    return asked != job.end() && !same_ignoring_case(trim(asked->second), "false");
}

}  // namespace grid::job
