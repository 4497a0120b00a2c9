#pragma once

#include "node/coordinator/dispatcher.hpp"
#include "node/coordinator/watchers.hpp"

namespace grid::node {

// The work of the log's leader. It exists for one term, and keeps nothing that the state cannot give again.
class Coordinator {
public:
    Coordinator(Context& context, store::Replica& replica);

    // Makes `office`, whenever it is filled, answer the coordinator's requests on this node.
    static void serve(Calls& calls, std::unique_ptr<Coordinator>& office);

    void tick();
    // Sends and proposes what the turn has made due. True if it proposed.
    bool end_turn();
    void applied(store::Index index, const store::Entry& entry, const store::Applied& applied);
    void on_peer(NodeId node) { dispatcher_.on_peer(node); }

private:
    void handle(NodeId from, Propose request, const Then<Propose::Reply>& then);
    void handle(NodeId from, const Admit& request, const Then<Admit::Reply>& then);
    void handle(NodeId from, GetStatus request, const Then<GetStatus::Reply>& then);
    void handle(NodeId from, GetSettings request, const Then<GetSettings::Reply>& then);
    void handle(NodeId from, GetEvents request, const Then<GetEvents::Reply>& then);
    void handle(NodeId from, const ListJobs& request, const Then<ListJobs::Reply>& then);
    void handle(NodeId from, Await request, const Then<Await::Reply>& then);
    void handle(NodeId from, const Locate& request, const Then<Locate::Reply>& then);
    void handle(NodeId from, const ReviewPins& request, const Then<ReviewPins::Reply>& then);
    void tend_voters();

    Context& context_;
    store::Replica& replica_;
    store::Queue queue_;
    Batches batches_;
    Decisions decisions_;
    Dispatcher dispatcher_;
    Courier courier_;
    Watchers watchers_;
    std::map<NodeId, Millis> down_since_;
};

}  // namespace grid::node
