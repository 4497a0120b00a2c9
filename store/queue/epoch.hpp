#pragma once

#include "store/pool/roster.hpp"
#include "store/queue/model.hpp"
#include "store/table.hpp"

namespace grid::store {

// An epoch's batch numbers begin just after a multiple of this, at least half of it away.
inline constexpr BatchId batch_leap = 100'000;

// Makes a state, which may be stale or empty, the beginning of `roster`'s epoch. Its numbers skip ahead of
// `last_known`, and of those that the last epoch may have given out unseen. Returns the next batch number.
BatchId begin_epoch(Table& state, const Roster& roster, BatchId last_known, Millis time);

}  // namespace grid::store
