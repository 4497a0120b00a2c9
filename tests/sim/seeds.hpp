#pragma once

#include <malloc.h>

#include <cstdlib>

#include "tests/sim/world.hpp"
#include "tests/support/catch.hpp"

namespace grid::sim {

// Runs a story in the worlds of `count` seeds, unless GRID_SIM_SEED names the first seed and GRID_SIM_COUNT,
// which is 1 by default, how many. Catch prints the command that replays a seed after an abort or a crash
// too. Returns how many faults of each kind there were.
inline std::map<std::string, std::uint64_t> for_each_seed(const char* replayed_by, std::uint64_t first,
                                                          std::uint64_t count,
                                                          const std::function<void(World&)>& story) {
    if (const char* chosen = std::getenv("GRID_SIM_SEED")) first = std::stoull(chosen), count = 1;
    if (const char* chosen = std::getenv("GRID_SIM_COUNT")) count = std::stoull(chosen);
    // Otherwise each large message or file is fresh pages from the kernel.
    mallopt(M_MMAP_THRESHOLD, 32 * mib);
    mallopt(M_TRIM_THRESHOLD, 256 * mib);

    std::map<std::string, std::uint64_t> faults;
    for (std::uint64_t seed = first; seed < first + count; ++seed) {
        INFO(fmt::format("to replay: GRID_SIM_SEED={} GRID_SIM_TRACE=1 build/sim_test '{}'", seed,
                         replayed_by));
        World world(seed);
        CHECK_NOTHROW(story(world));
        for (const auto& [kind, times] : world.faults) faults[kind] += times;
    }
    if (count > 1) fmt::print("{} seeds from {}:\n", count, first);
    for (const auto& [kind, times] : faults) {
        if (count > 1) fmt::print("{:9} {}\n", times, kind);
    }
    return faults;
}

}  // namespace grid::sim
