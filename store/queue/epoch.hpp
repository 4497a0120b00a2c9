#pragma once

#include "store/pool/roster.hpp"
#include "store/queue/model.hpp"
#include "store/table.hpp"

namespace grid::store {

// Makes a state, which may be stale or empty, the beginning of `roster`'s epoch. Its numbers skip ahead of
// `last_known`, and of those that the last epoch may have given out unseen. Returns the next batch number.
BatchId begin_epoch(Table& state, const Roster& roster, BatchId last_known, Millis time);

}  // namespace grid::store
