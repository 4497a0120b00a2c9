#pragma once

#include "tests/sim/memory_database.hpp"

namespace grid::sim {

// The index that a message to a peer acknowledges as flushed, if a crash could still take that entry away.
// Otherwise 0. Waiting for such a lie to cost a job would take two well-timed crashes.
std::uint64_t unflushed_acknowledgement(std::string_view message, const MemoryDatabase& sender);

}  // namespace grid::sim
