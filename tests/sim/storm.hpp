#pragma once

#include "tests/sim/pool.hpp"

namespace grid::sim {

// The first can run every job; others may be too small, or only submit.
std::vector<Hardware> random_hardware(World& world, std::size_t count);
Network::Weather random_weather(World& world);
// At random moments of the time to come.
void scatter(World& world, std::uint64_t times, Millis time, const std::function<void()>& action);
// Moves the clocks past the time for which logs are kept, and waits until nothing is left of ended batches
// but two copies of each result that nobody has fetched.
void await_tidiness(Pool& pool);

}  // namespace grid::sim
