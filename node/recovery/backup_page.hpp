#pragma once

// What a backup's pages hold: the rows of the replicated state, then blobs, then the pins that they belong
// to. This is a stored format.

#include "node/api/file_messages.hpp"
#include "store/pool/roster.hpp"
#include "store/queue/model.hpp"

namespace grid::node {

static_assert(api::backup_format == store::format_level);

using BackupRows = std::vector<std::pair<Bytes, Bytes>>;

struct PinnedSet {
    store::PinId pin;
    store::FileSet set;
    bool spare = false;  // kept only for a retry, and no loss if it is gone
    GRID_FIELDS(pin, set, spare)
};

struct BackupChunk {
    bool first = false, last = false;  // of its blob
    Bytes data;
    GRID_FIELDS(first, last, data)
};

struct BackupPage {
    BackupRows rows;
    std::vector<BackupChunk> chunks;
    std::vector<PinnedSet> pins;
    GRID_FIELDS(rows, chunks, pins)
};

// A backup or restore that nobody has asked about for this long has been given up.
inline constexpr Millis backup_session_lasts = 2min;

inline Error session_ended(std::string_view what) {
    return {fmt::format("the {} was broken off: a node restarted, it paused for too long, or another began",
                        what),
            "begin it again", "not_found"};
}

}  // namespace grid::node
