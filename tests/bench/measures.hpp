#pragma once

#include <string>

#include "job/batch.hpp"

namespace grid::bench {

// What a real node advertises, near enough.
job::Attributes machine_with(int cores);

// Joins a real pool with workers whose jobs end at once. Each second it prints how many results the pool has
// committed. It never returns.
void pretend_to_work(const std::string& token, int workers, int cores);

// Each simulates a pool of that size, and prints its figures.
void simulate_gossip(std::size_t nodes);
void simulate_decisions(std::size_t nodes);

}  // namespace grid::bench
