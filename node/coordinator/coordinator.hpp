#pragma once

#include "node/coordinator/courier.hpp"
#include "node/coordinator/dispatcher.hpp"
#include "node/coordinator/librarian.hpp"
#include "node/coordinator/reader.hpp"
#include "node/coordinator/steward.hpp"

namespace grid::node {

// The work of the log's leader. It exists for one term, and keeps nothing that the state cannot give again.
class Coordinator : private Insight {
public:
    Coordinator(Context& context, store::Replica& replica);

    // Makes `office`, whenever it is filled, answer the coordinator's requests on this node.
    static void serve(Calls& calls, std::unique_ptr<Coordinator>& office);

    void tick();
    // Sends and proposes what the turn has made due. True if it proposed.
    bool end_turn();
    void applied(store::Index index, const store::Entry& entry, const store::Applied& applied);
    void on_peer(NodeId node) { dispatcher_.on_peer(node); }
    api::NodeStatus status_of(NodeId node) const { return dispatcher_.status_of(node); }

private:
    void handle(NodeId from, Propose request, const Then<Propose::Reply>& then);
    void handle(NodeId from, GetStatus request, const Then<GetStatus::Reply>& then);
    void handle(NodeId from, const Foresee& request, const Then<Foresee::Reply>& then);
    void handle(NodeId from, Barrier request, const Then<Barrier::Reply>& then);
    void handle(NodeId from, const GetSubmission& request, const Then<GetSubmission::Reply>& then);
    void handle(NodeId from, const ReviewPins& request, const Then<ReviewPins::Reply>& then);
    void check(const Propose& request);
    void check_quota(const store::Reserve& request) const;
    void correct_rank(NodeId from, store::KeepLogs& kept) const;
    std::string mismatch(const std::set<store::BatchId>& batches);

    std::string wait_reason(store::JobId id) override { return dispatcher_.wait_reason(id); }
    std::optional<Millis> starts_in(store::JobId id) override;
    api::Prospects prospects(store::JobId id) override;
    const Gauge* gauge(store::JobId id) override { return dispatcher_.gauge(id); }
    std::optional<Millis> ends_in(store::BatchId id) override;
    std::vector<api::UsageRow> standings() override;
    std::string idle_gpu(store::BatchId id) override { return dispatcher_.idle_gpu(id); }
    std::string trouble(store::BatchId id) override { return courier_.trouble(id); }

    Context& context_;
    store::Replica& replica_;
    store::Queue queue_;
    Batches batches_;
    Decisions decisions_;
    Dispatcher dispatcher_;
    Courier courier_;
    Reader reader_;
    Steward steward_;
    Librarian librarian_;
};

}  // namespace grid::node
