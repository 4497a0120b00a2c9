#pragma once

#include "node/context.hpp"
#include "node/recovery/backup_page.hpp"
#include "store/replica.hpp"

namespace grid::node {

// A page of one snapshot of the replicated state, with the pins among its rows that must be kept.
struct ReadState {
    static constexpr std::string_view kind = "read state";
    std::uint64_t session = 0;  // random
    Bytes from;                 // empty for the first page, which takes the snapshot
    GRID_FIELDS(session, from)
    struct Reply {
        BackupRows rows;
        std::vector<PinnedSet> pins;
        std::optional<Bytes> next;
        GRID_FIELDS(rows, pins, next)
    };
};

// Serves this node's copy to whichever node makes a backup.
class BackupSource {
public:
    BackupSource(Context& context, store::Replica& replica);

private:
    struct Session {
        std::unique_ptr<store::raft::SnapshotTable> state;
        Millis touched_at{};
    };

    const store::Table& state_of(const ReadState& request);
    ReadState::Reply read(const ReadState& request);

    Context& context_;
    store::Replica& replica_;
    std::map<std::uint64_t, Session> sessions_;
};

}  // namespace grid::node
