#pragma once

#include "tests/sim/machine.hpp"

namespace grid::sim {

// How many voters a pool of these machines should have.
std::size_t best_voter_count(const std::vector<Machine*>& machines);
// Empty if the voters are that many, always on, and spread over zones as far as can be, with their standbys.
std::string wrong_voters(const store::Config& config, const std::vector<Machine*>& machines);

}  // namespace grid::sim
