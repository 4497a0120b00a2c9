#pragma once

#include "cli/condor/jobs.hpp"

namespace grid::cli::condor {

// What condor_q -better-analyze says of a job.
std::string analysis_of(api::Client& client, const classad::Ad& ad);

}  // namespace grid::cli::condor
