#pragma once

#include <cstdint>

#include "base/units.hpp"

namespace grid::store::raft {

// An amount of log, which is exceeded when either part is.
struct Amount {
    std::uint64_t entries = 0;
    std::uint64_t bytes = 0;

    bool exceeds(Amount limit) const { return entries > limit.entries || bytes > limit.bytes; }
};

struct Options {
    // Six heartbeats fit in the shortest timeout, so a few late ones cause no election.
    Millis heartbeat = 100ms;
    // A follower waits between once and twice this long, so a failover takes about a second.
    Millis election_timeout = 600ms;

    // The size of an append or a snapshot chunk: a vote queued behind one waits 20 ms at 100 Mbit/s.
    std::uint64_t message_bytes = 256 * kib;
    // Sent to one follower and not yet flushed there. Enough to keep it busy during a slow flush.
    Amount in_flight{4096, 4 * mib};
    // The log's end, kept in memory so that sending and applying seldom read the disk.
    Amount cached{4096, 4 * mib};
    // The log that compaction leaves, so that a follower that restarts needs no snapshot.
    Amount kept{16384, 32 * mib};
    // A chunk is sent again after this long. It allows for links down to 1 Mbit/s.
    Millis chunk_timeout = 2s;
};

}  // namespace grid::store::raft
