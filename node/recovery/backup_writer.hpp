#pragma once

#include <deque>

#include "node/recovery/backup_source.hpp"
#include "node/service/queries.hpp"
#include "node/transfer/transfer.hpp"

namespace grid::node {

// One backup, on the node that was asked for it.
class BackupWriter : public std::enable_shared_from_this<BackupWriter> {
public:
    BackupWriter(Context& context, Transfer& transfer, const Queries::Source& source);

    // One at a time, and none after an error or the summary.
    void next_page(Then<api::Backup::Reply> then);

private:
    struct Pin {
        PinnedSet pinned;
        bool missing = false;
    };
    struct Wanted {
        store::Blob blob;
        std::size_t pin = 0;
    };
    struct Ready {
        store::BlobHandle file;
        std::uint64_t size = 0;
        std::uint64_t offset = 0;  // how much has been put into pages
    };

    void advance();
    void read_rows(int tries_left);
    void take_rows(ReadState::Reply state);
    void list_blobs();
    void fetch_blobs();
    void read_chunks();
    void list_pins();
    void give_up(std::size_t pin, const Error& error);
    void step_done();
    void answer(const BackupPage& page, bool last = false);
    Then<api::Backup::Reply> failure();

    Context& context_;
    Transfer& transfer_;
    NodeId source_;
    std::optional<ReadState> next_rows_;
    Then<api::Backup::Reply> then_;  // empty between pages
    api::BackupSummary summary_;
    Bytes roster_;

    std::deque<Pin> pins_;
    std::size_t opened_ = 0, listed_ = 0;  // how many of the pins
    std::deque<Wanted> wanted_;
    std::deque<Ready> ready_;
    std::set<Hash> saved_;
    std::size_t under_way_ = 0;
};

}  // namespace grid::node
