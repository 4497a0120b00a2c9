#pragma once

#include <string>

#include "job/classad/classad.hpp"

namespace grid::job {

// Fills in HTCondor's $$(Name), $$(Name:default) and $$([expression]) from the machine that runs the job.
// Throws Error if one has no value.
std::string expand_machine_macros(std::string_view text, const classad::Ad& job, const classad::Ad& machine);

}  // namespace grid::job
