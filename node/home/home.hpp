#pragma once

#include "node/home/dags.hpp"
#include "node/home/delivery_plan.hpp"
#include "node/home/ledger.hpp"
#include "node/home/streams.hpp"
#include "node/transfer/transfer.hpp"

namespace grid::node {

// Puts the results and events of the batches submitted here into their users' folders, once each.
// For a group of events it flushes temporary files; journals their names and the user logs' sizes;
// renames; appends; flushes; and only then answers. A replay of the journal repeats nothing.
class Home {
public:
    Home(Context& context, Queries& queries, Transfer& transfer, Ledger& ledger);

private:
    struct Journal;
    struct Round;
    using RoundPtr = std::shared_ptr<Round>;

    void deliver(Deliver group, const Then<store::Delivered>& then);
    void renumber(const Ledger::Entry& old, store::BatchId id);
    void resume(const RoundPtr& round);
    void open_results(const RoundPtr& round);
    void fetch_files(const RoundPtr& round);
    void stage(const RoundPtr& round);
    void commit(const RoundPtr& round, Journal journal);
    void answer(store::BatchId id, store::Epoch epoch, const Result<store::Delivered>& result);
    static void write_off(Round& round, store::EventNumber event, const Error& cause);
    Then<Done> unless_lost(const RoundPtr& round, store::EventNumber event, const Then<Done>& then);

    Context& context_;
    Transfer& transfer_;
    Ledger& ledger_;
    Streams streams_;
    Dags dags_;
    std::map<store::BatchId, Then<store::Delivered>> under_way_;
};

}  // namespace grid::node
