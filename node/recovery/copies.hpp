#pragma once

#include "node/context.hpp"
#include "store/queue/model.hpp"
#include "store/replica.hpp"

namespace grid::node {

// What one node has of the log, and knows beyond it.
struct Copy {
    NodeId node = no_node;
    store::Epoch epoch;  // of its log, which is not the pool's until it is sent the new one
    store::raft::Position last;
    store::Index applied = 0;
    bool in_doubt = false;
    Millis last_event_at{};  // the last change to a job that it knows; 0 if there is none
    store::Roster roster;
    store::BatchId last_batch = 0;
    NodeId leader = no_node;  // that it has heard lately
    GRID_FIELDS(node, epoch, last, applied, in_doubt, last_event_at, roster, last_batch, leader)

    bool has_state() const { return applied > 0; }
};

// This node's copy of the log through changes of epoch and lost writes, and the search for the best copy.
class Copies {
public:
    Copies(Context& context, store::Replica& replica);

    // The log is of the pool's epoch. An older one lies still, as a last resort, until a new one is sent.
    bool current() const { return epoch_ == context_.view.roster().epoch; }
    store::Epoch epoch() const { return epoch_; }
    void receive(NodeId from, const store::raft::Message& message);
    void tick();

    // The log has just been seized for that epoch.
    void begun(store::Epoch epoch);

    // Of the nodes that answer, this one included; the fullest first.
    void survey(const std::function<void(std::vector<Copy>)>& then);

private:
    Copy own() const;
    void forget_old_log();

    Context& context_;
    store::Replica& replica_;
    store::Epoch epoch_;

    bool asking_ = false;
};

}  // namespace grid::node
