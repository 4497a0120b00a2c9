#pragma once

#include "node/coordinator/dependencies.hpp"
#include "node/coordinator/scheduler.hpp"
#include "node/view.hpp"
#include "store/queue/entry.hpp"
#include "store/queue/queue.hpp"

namespace grid::node {

// Sets aside the batches that no machine could get on with: those that stand for DAGs, those that wait for
// others, those whose inputs are out of reach, and those whose owner's files exceed the quota.
class Obstacles {
public:
    Obstacles(const View& view, const store::Queue& queue, const Dependencies& dependencies,
              Scheduler& scheduler)
        : view_(view), queue_(queue), dependencies_(dependencies), scheduler_(scheduler) {}

    // While the scheduler has the batch.
    void add_batch(store::BatchId id);
    // Before add_batch().
    void note_dag(store::BatchId id) { dags_.insert(id); }
    void remove_batch(store::BatchId id) {
        batches_.erase(id);
        dags_.erase(id);
    }
    void review(store::BatchId id);
    void on_peer(NodeId node);
    void applied(const store::Entry& entry, const store::Applied& applied);

private:
    struct Batch {
        std::string owner;
        std::vector<NodeId> holders;  // of its inputs
        std::uint64_t input_bytes = 0;
    };

    std::string obstacle(store::BatchId id, const Batch& batch) const;
    bool weigh(const std::string& owner);
    void review_all();

    const View& view_;
    const store::Queue& queue_;
    const Dependencies& dependencies_;
    Scheduler& scheduler_;
    std::map<store::BatchId, Batch> batches_;
    std::set<store::BatchId> dags_;
    std::set<NodeId> down_;
    std::set<std::string> over_quota_;
};

}  // namespace grid::node
