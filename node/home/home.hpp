#pragma once

#include "node/home/delivery_plan.hpp"
#include "node/home/folders.hpp"
#include "node/transfer/transfer.hpp"

namespace grid::node {

// Puts the results and events of the batches submitted here into their users' folders, once each.
// For a group of events it flushes temporary files; journals their names and the user logs' sizes;
// renames; appends; flushes; and only then answers. A replay of the journal repeats nothing.
class Home {
public:
    Home(Context& context, Transfer& transfer);

    // Results go only to the user and the folders that this records.
    void record(store::BatchId id, const Hash& digest, User user, const job::Batch& batch,
                std::function<void()> flushed);

private:
    struct Submission;
    struct Open;
    struct Journal;
    struct Round;
    using RoundPtr = std::shared_ptr<Round>;

    void deliver(Deliver group, const Then<store::Delivered>& then);
    std::shared_ptr<Open> open(store::BatchId id, const Hash& digest);
    void open_results(const RoundPtr& round);
    void fetch_files(const RoundPtr& round);
    void stage(const RoundPtr& round);
    void commit(const RoundPtr& round, Journal journal);
    void answer(store::BatchId id, const Result<store::Delivered>& result);
    void forget_settled();

    Context& context_;
    Transfer& transfer_;
    std::map<std::string, std::shared_ptr<Open>> open_;  // by database key
    std::map<store::BatchId, Then<store::Delivered>> under_way_;
    std::string reviewed_;  // the key from which the coordinator is asked next
};

}  // namespace grid::node
