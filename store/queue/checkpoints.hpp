#pragma once

#include "store/queue/queue.hpp"

namespace grid::store {

// A checkpoint's pin is its attempt's, with its serial, from 1, in the upper bits of the batch's number.
inline constexpr unsigned checkpoint_shift = 40;
inline constexpr std::uint32_t last_checkpoint_serial = (1U << 23U) - 1;

inline PinId checkpoint_pin(JobId job, const Checkpoint& checkpoint) {
    return {{job.batch | BatchId{checkpoint.serial} << checkpoint_shift, job.proc}, checkpoint.attempt};
}
inline bool is_checkpoint(PinId pin) { return pin.job.batch >> checkpoint_shift != 0; }
inline JobId job_of_checkpoint(PinId pin) {
    return {pin.job.batch & ((BatchId{1} << checkpoint_shift) - 1), pin.job.proc};
}

// At most two, the latest first.
std::vector<Checkpoint> checkpoints_of(const Table& table, JobId job);
FileSet pinned_checkpoint(const Table& table, PinId pin);
// Once false, it stays so.
bool checkpoint_is_needed(const Table& table, PinId pin);

// Each is false if it has become moot.
bool save_checkpoint(Table& table, JobId job, Checkpoint checkpoint, Millis time);
bool add_checkpoint_holder(Table& table, PinId pin, NodeId holder);
void erase_checkpoints(Table& table, JobId job);

}  // namespace grid::store
