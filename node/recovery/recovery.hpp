#pragma once

#include "node/home/ledger.hpp"
#include "node/recovery/copies.hpp"

namespace grid::node {

// Begins a new epoch, from the best surviving copy of the log or from a backup.
class Recovery {
public:
    struct Begun {
        std::uint32_t epoch = 0;
        store::BatchId next_batch = 0;
        GRID_FIELDS(epoch, next_batch)
    };

    Recovery(Context& context, store::Replica& replica, Copies& copies, Ledger& ledger);

    void recover(const api::Recover& wish, const Then<api::Recover::Reply>& then);

    // Throws Error unless this node's pool is the backup's and has no majority, or is only this node and has
    // never had a batch.
    void check_restorable(const store::Roster& saved) const;
    // Makes the pool what has been given to Replica::stage(), which must hold the roster `saved`, with this
    // node as its only voter. It takes the place of a member of the same name, as a home too. `amend` may
    // write to that state first. Checks as above, and throws Error before it has changed anything.
    void restore(const store::Roster& saved, const std::function<void(store::Table&)>& amend,
                 const Then<Begun>& then);

private:
    struct Seize;

    void plan(const api::Recover& wish, std::vector<Copy> copies, const Then<api::Recover::Reply>& then);
    void order(NodeId source, const Seize& request, int tries, const Then<Begun>& then);
    void seize(const Seize& request, const Then<Begun>& then);
    void begin(store::Roster roster, store::Epoch epoch, store::BatchId last_known, const Then<Begun>& then);
    void take_over_batches(NodeId former);
    store::Epoch epoch_after(const store::Roster& roster) const;
    void check_disk() const;

    Context& context_;
    store::Replica& replica_;
    Copies& copies_;
    Ledger& ledger_;
};

}  // namespace grid::node
