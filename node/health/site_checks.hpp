#pragma once

// Looks at the files that a machine's rules name. These block.

#include "base/error.hpp"
#include "node/health/rules.hpp"

namespace grid::node {

// In the order in which they run, which is Slurm's: by name, backwards. Throws Error, with the code
// unfit_here, if one is unfit to run.
std::vector<std::string> find_scripts(std::string_view setting, const std::string& pattern);

std::string finding_of(const Error& problem);

// Why a job could not count on the scripts and the writable folders.
std::vector<Error> check_site(const SiteRules& rules);

}  // namespace grid::node
