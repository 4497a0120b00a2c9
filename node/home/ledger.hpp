#pragma once

#include "node/context.hpp"
#include "node/home/folders.hpp"
#include "node/home/messages.hpp"

namespace grid::node {

// Names a batch's content: its encoded description and its inputs, whoever holds them.
Hash digest_of(const std::string& description, store::FileSet inputs);

// The home's own record of the batches submitted here, kept until each is delivered and past retrying.
// Results go only to the user and folders that it names, and it has all that is needed to submit an
// undelivered batch again to a new epoch.
class Ledger {
public:
    struct Submission {
        User user;
        job::Batch batch;
        std::string owner, key;  // empty in format 1, whose batches cannot be submitted again
        store::FileSet inputs;
        std::uint64_t input_bytes = 0;
        bool delivers = true;
        store::Epoch epoch;  // the last that is known to have it
        GRID_FIELDS(user, batch, owner, key, inputs, input_bytes, delivers, epoch)
    };
    struct Entry {
        store::BatchId id = 0;
        Hash digest{};
        Submission submission;
    };
    struct Open {
        explicit Open(Submission submission)
            : user(submission.user),
              owner(std::move(submission.owner)),
              jobs(std::make_shared<job::Batch>(std::move(submission.batch))) {}
        User user;
        std::string owner;
        job::BatchReader jobs;
    };

    Ledger(Context& context, const Hash& seal_key);

    std::function<bool(store::BatchId)> in_use;  // so that its records must stay
    // A batch is about to be submitted again under another number.
    std::function<void(const Entry&, store::BatchId)> on_renumbered;

    // Not yet flushed. False if there was such a record already.
    bool record(store::BatchId id, const Hash& digest, const Submission& submission);
    void drop(store::BatchId id, const Hash& digest);
    // Fails with "not_found" if this node cannot show that it took the batch.
    void open(const Deliver& group, const Then<std::shared_ptr<Open>>& then);

    // For the log to keep. With it, a record that was lost can be taken back from the pool without trusting
    // it.
    Bytes seal(store::BatchId id, const Hash& digest, User user) const;
    // Vouches for a seal of a node whose place this one takes.
    Bytes reseal(store::BatchId id, const store::BatchRecord& batch) const;
    // Records may be missing for another reason than that their batches were delivered.
    void note_loss();
    // Changes with each of those; 0 before the first.
    std::uint64_t losses() const { return losses_; }

    void on_new_epoch() { outdated_from_ = ""; }
    // The first that the pool's epoch is not known to have.
    std::optional<Entry> next_outdated();
    void confirm(store::BatchId id, const Hash& digest, store::Epoch epoch);

private:
    void take_back(const Deliver& group, std::uint32_t part, std::string description, const Then<Done>& then);
    void forget_settled();

    Context& context_;
    Hash seal_key_;
    std::uint64_t losses_;
    std::map<std::string, std::shared_ptr<Open>> open_;  // by database key
    std::string reviewed_;                               // the key from which the coordinator is asked next
    std::optional<std::string> outdated_from_ = "";      // empty once none is left
};

}  // namespace grid::node
