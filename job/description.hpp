#pragma once

#include "job/batch.hpp"

namespace grid::job {

struct Resources {
    std::int64_t cpus = 0;
    std::int64_t memory_mb = 0;
    std::int64_t disk_kb = 0;
    std::int64_t gpus = 0;
    GRID_FIELDS(cpus, memory_mb, disk_kb, gpus)

    bool operator==(const Resources&) const = default;
    Resources operator*(std::int64_t n) const { return {cpus * n, memory_mb * n, disk_kb * n, gpus * n}; }
    Resources operator+(const Resources& other) const {
        return {cpus + other.cpus, memory_mb + other.memory_mb, disk_kb + other.disk_kb, gpus + other.gpus};
    }
    Resources operator-(const Resources& other) const { return *this + other * -1; }
    bool fits_in(const Resources& room) const {
        return cpus <= room.cpus && memory_mb <= room.memory_mb && disk_kb <= room.disk_kb &&
               gpus <= room.gpus;
    }
};

// Neighbouring jobs that the queue need not tell apart. A run begins where the one before it ends.
struct Run {
    Proc end = 0;
    std::uint32_t shape = 0;
    bool held = false;  // submitted on hold
    GRID_FIELDS(end, shape, held)
};

// A batch, with its jobs sorted into shapes: a shape is all the attributes that matching can read, so
// the jobs that share one are matched as one.
struct Description {
    Batch batch;
    std::vector<Attributes> shapes;
    std::vector<Run> runs;
    GRID_FIELDS(batch, shapes, runs)
};

inline constexpr std::size_t max_batch_shapes = 100'000;

// Throws Error.
Description describe(Batch batch, BatchId id, const std::string& owner);

// The shapes of some neighbouring jobs. The first run begins at `first`.
struct Shapes {
    Proc first = 0;
    std::vector<Attributes> shapes;
    std::vector<Run> runs;
};

}  // namespace grid::job
