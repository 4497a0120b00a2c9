#pragma once

#include <map>
#include <memory>

#include "job/ids.hpp"
#include "node/coordinator/matching.hpp"
#include "node/ranges.hpp"

namespace grid::node {

// Decides which waiting job runs where: by priority and then age; on the machine it ranks highest and, among
// equals, the least busy. Its work grows with shapes and machines, never with the number of waiting jobs.
class Scheduler {
public:
    struct Choice {
        job::JobId job;
        NodeId node;
        job::Resources resources;
        bool ahead;  // it must wait on the machine for a short job to end
    };

    void set_machine(Machine machine);
    void close_machine(NodeId node);
    // Matches everything afresh, for requirements that depend on the time.
    void forget_matches();

    void add_batch(job::BatchId id, const job::Description& description, NodeId home);
    void remove_batch(job::BatchId id);
    bool has_batch(job::BatchId id) const { return batches_.contains(id); }
    void set_waiting(job::BatchId id, job::Proc first, job::Proc end, bool waiting);
    // None of the batch's jobs is placed until this is called with an empty reason.
    void set_aside(job::BatchId id, std::string reason);

    // plan() takes the resources of its choices itself.
    void take(NodeId node, const job::Resources& resources);
    void give_back(NodeId node, const job::Resources& resources) { take(node, resources * -1); }
    job::Resources used(NodeId node) const;
    void observe_run(job::BatchId id, Millis run_time);

    // Does a bounded amount of work, and none if nothing has changed. The chosen jobs no longer wait.
    std::vector<Choice> plan(std::size_t limit, Millis wall);

    std::string wait_reason(job::JobId job, Millis wall);
    // Empty unless no machine matches the batch's first job.
    std::string mismatch(job::BatchId id, Millis wall);

private:
    struct Slot {
        std::optional<Machine> machine;  // empty while it takes no jobs
        std::uint64_t version = 0;
        job::Resources used;
        std::uint64_t last_choice = 0;
    };
    struct Fit {
        Slot* slot;
        Match match;
    };
    // Lowest first. The job alone makes it unique.
    using Turn = std::pair<std::int64_t, job::JobId>;
    using ShapeKey = std::pair<job::Attributes, NodeId>;
    struct Shape {
        const ShapeKey* key;
        Demand demand;
        std::vector<Fit> fits;
        std::uint64_t version = 0;  // of the machines, when it was last matched
        std::string mismatch;       // once asked for
        std::map<job::BatchId, Ranges> waiting, aside;
        std::optional<Turn> turn;
    };
    struct Batch {
        std::vector<std::shared_ptr<Shape>> shapes;
        std::vector<job::Run> runs;
        double mean_run_ms = 0;
        std::uint32_t runs_seen = 0;
        std::string why_aside;
    };

    std::size_t rematch(Shape& shape, Millis wall);
    void requeue(Shape& shape);
    void machines_changed(Slot& slot);
    static const Fit* best_fit(const Shape& shape, std::int64_t depth);
    bool any_core_free() const;
    Choice place(Shape& shape, const Fit& fit, bool ahead);
    Shape& shape_of(job::JobId job, Millis wall);

    std::map<NodeId, Slot> slots_;
    std::uint64_t version_ = 0;
    std::uint64_t choices_ = 0;
    std::map<ShapeKey, std::weak_ptr<Shape>> shapes_;
    std::map<job::BatchId, Batch> batches_;
    // Shapes with waiting jobs. Those that match no machine are set aside until one changes.
    std::map<Turn, Shape*> queue_, unmatched_;
    bool changed_ = false;
};

}  // namespace grid::node
