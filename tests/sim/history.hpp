#pragma once

#include "store/queue/queue.hpp"
#include "tests/sim/machine.hpp"

namespace grid::sim {

// The one history that every replica must agree with, as far as any of them has applied it.
class History {
public:
    struct Happening {
        store::Event event;
        std::optional<store::Attempt> attempt;  // that it starts or ends

        bool has_result() const { return event.ends_attempt() && !attempt->outcomes.empty(); }
    };

    History(World& world, std::function<Machine&(NodeId)> machine)
        : world_(world), machine_(std::move(machine)) {}

    // Checks what the machine's replica has applied, and learns from it.
    void observe(Machine& machine);

    const std::vector<Happening>& of(store::BatchId batch) { return batches_[batch]; }
    std::size_t count(store::BatchId batch, store::EventKind kind);  // of jobs
    // The furthest that any replica has come.
    store::Index applied() const { return states_.empty() ? 0 : states_.rbegin()->first; }

private:
    void learn(const store::Queue& queue, const store::Event& event);
    void check_copies(const store::FileSet& files, store::JobId job);

    World& world_;
    std::function<Machine&(NodeId)> machine_;
    std::map<NodeId, store::Index> observed_;
    std::map<store::Index, std::size_t> states_;  // hashed
    store::EventNumber last_event_ = 0;
    std::map<store::BatchId, std::vector<Happening>> batches_;
    std::set<store::JobId> ended_;
};

}  // namespace grid::sim
