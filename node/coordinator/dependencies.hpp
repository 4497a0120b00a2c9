#pragma once

#include <map>
#include <set>

#include "job/terms.hpp"
#include "store/queue/queue.hpp"

namespace grid::node {

// Which batches wait for others. All of it follows from the state, so a new coordinator finds the same.
// An event costs nothing unless it changes what some batch waits for.
class Dependencies {
public:
    explicit Dependencies(const store::Queue& queue) : queue_(queue) {}

    // Throws Error if the batch would wait for an id that does not exist, or for itself by any path.
    void check(store::BatchId id, const job::Terms& terms) const;

    // For an unfinished batch, and again when its terms are edited.
    void set(store::BatchId id, const job::Terms& terms);
    void remove(store::BatchId id);
    // Once the entry that emitted them is applied.
    void on_events(const std::vector<store::Event>& events);

    // Why the batch's jobs may not start; empty if they may.
    std::string obstacle(store::BatchId id) const;
    // The batches whose obstacle has changed since the last call.
    std::set<store::BatchId> take_changed() { return std::exchange(changed_, {}); }
    // Holds idle jobs that wait in vain, and releases them when there is hope again. Bounded.
    std::vector<store::Enforce> decide();
    // Whether an unfinished batch depends on this one, which must then not be forgotten.
    bool awaited(store::BatchId id) const;

private:
    struct Progress {
        bool known = false, ended = false;
        bool failed = false, removed = false, held = false;  // some job of it
        bool stuck = false;                                  // it waits in vain itself
        bool operator==(const Progress&) const = default;
    };
    struct Watched {
        Progress progress;
        std::set<store::BatchId> dependants;
    };
    struct Need {
        job::Selector id;
        bool success;  // or else any end
    };
    struct Gate {
        std::vector<Need> needs;
        bool has_run = false;  // so what is now forgotten had been met
        std::string obstacle;
        bool broken = false;
        bool circular = false;  // two edits at once can each pass the check
    };

    static std::vector<Need> needs_of(const job::Terms& terms);
    std::vector<store::BatchId> path(store::BatchId from, store::BatchId to) const;
    Progress progress_of(const job::Selector& id) const;
    void refresh(store::BatchId id, store::Proc first, store::Proc end);
    void review(store::BatchId id);
    void review_stale();

    const store::Queue& queue_;
    std::map<store::BatchId, Gate> gates_;
    std::map<job::Selector, Watched> watched_;
    std::set<store::BatchId> stale_, changed_;
    std::map<store::BatchId, store::Proc> to_enforce_;  // and the job to go on from
};

}  // namespace grid::node
