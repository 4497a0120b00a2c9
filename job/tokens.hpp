#pragma once

#include <map>
#include <string>

#include "job/classad/classad.hpp"

namespace grid::job {

inline constexpr const char* tokens_attribute = "ConcurrencyLimits";

// How much a job takes of each of the pool's named limits, such as licences. Names are in lower case.
using Tokens = std::map<std::string, double>;

// From HTCondor's "name, other:2". An amount that is no positive number counts as 1.
Tokens tokens_of(const classad::Ad& ad);

}  // namespace grid::job
