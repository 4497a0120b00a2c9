#pragma once

#include "node/recovery/backup_page.hpp"
#include "node/recovery/recovery.hpp"
#include "node/transfer/keeper.hpp"

namespace grid::node {

// One restore. Its rows are only staged and its blobs only cached, so until it finishes the node is as it
// was.
class BackupReader : public std::enable_shared_from_this<BackupReader> {
public:
    struct Tools {
        Context& context;
        store::Replica& replica;
        BlobCache& cache;
        Keeper& keeper;
        Recovery& recovery;
    };

    BackupReader(Tools tools, store::Roster saved);

    // One call at a time, and none after an error. Both may throw Error.
    void take(Bytes page, const Then<Done>& then);
    void finish(const Then<Recovery::Begun>& then);
    void abandon();

private:
    void check_undisturbed() const;
    std::vector<store::NewBlob> write(const std::vector<BackupChunk>& chunks);  // off the loop
    void hold_pins(const Then<Recovery::Begun>& then);
    void begin_epoch(const Then<Recovery::Begun>& then);

    Tools tools_;
    store::Roster saved_;
    std::uint64_t staging_;  // the replica's count of them, while the staged rows are this restore's
    bool has_roster_ = false;
    store::NewBlob growing_;
    store::Blobs blobs_;
    std::vector<PinnedSet> pins_;
};

}  // namespace grid::node
