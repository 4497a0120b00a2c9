#pragma once

#include "node/context.hpp"
#include "node/coordinator/batches.hpp"
#include "node/coordinator/obstacles.hpp"

namespace grid::node {

// In whole seconds, and at least one.
std::string time_until(Millis then, Millis now);

// Tells the scheduler about the unfinished batches, and which of their idle jobs may start.
class Backlog {
public:
    Backlog(Context& context, const store::Table& state, Batches& batches, Scheduler& scheduler);

    // These throw Error if the batch would wait for an id that does not exist, or for itself.
    void check(const store::Accept& request) const;
    void check(const store::Amend& request) const;

    // None of its jobs waits yet.
    void add_batch(store::BatchId id, const store::BatchRecord& batch);
    // For a new coordinator. The attempts that were cut short may run on until `promised_until`.
    void add_waiting_jobs(store::BatchId id, const store::BatchRecord& batch, Millis promised_until);
    void remove_batch(store::BatchId id);
    void reshape(const store::JobRange& jobs);
    void on_event(const store::Event& event);
    // After the entry's events.
    void applied(const store::Entry& entry, const store::Applied& applied);
    void on_peer(NodeId node) { obstacles_.on_peer(node); }
    void tick();
    std::vector<store::Enforce> decide();

    // The job does not start before then, while its last attempt may still have processes.
    void let_cool(store::JobId job, Millis until) { withhold(job, {until, true}); }
    // Its last attempt has none left.
    void end_cooling(store::JobId job);
    // Nor while its policy makes it pause.
    void delay(store::JobId job, Millis until) { withhold(job, {until, false}); }
    bool withheld(store::JobId job) const { return withheld_.contains(job); }
    bool awaited(store::BatchId id) const { return dependencies_.awaited(id); }
    // Of an idle job.
    std::string wait_reason(store::JobId job);

private:
    struct Pause {
        Millis until{};
        bool cooling = false;
    };

    job::Terms terms_of(store::BatchId id);
    void withhold(store::JobId job, Pause pause);
    void review_dependants();

    Context& context_;
    const store::Table& state_;
    store::Queue queue_;
    Batches& batches_;
    Scheduler& scheduler_;
    Dependencies dependencies_;
    Obstacles obstacles_;
    std::map<store::JobId, Pause> withheld_;
    std::set<std::pair<Millis, store::JobId>> due_;  // the same, by time
};

}  // namespace grid::node
