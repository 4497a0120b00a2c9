#pragma once

// Keeps the history bounded.

#include "store/queue/model.hpp"
#include "store/table.hpp"

namespace grid::store {

// Finds the batches that have been settled for too long, looking at a few in each call.
class ForgettableBatches {
public:
    std::vector<BatchId> next(const Table& table, Millis now, Millis history);

private:
    BatchId from_ = 0;
};

// The first call makes a settled batch vanish; each erases a bounded part of what it leaves. Returns 1 if
// there is more.
std::uint64_t forget_some(Table& table, BatchId id);

}  // namespace grid::store
