#pragma once

#include "tests/sim/pins.hpp"

namespace grid::sim {

// The one history of each epoch that every replica must agree with, as far as any of them has applied it.
class History {
public:
    struct Happening {
        store::Event event;
        std::optional<store::Attempt> attempt;  // that it starts or ends

        bool has_result() const {
            return event.ends_attempt() && event.kind != store::EventKind::requeued &&
                   !attempt->outcomes.empty();
        }
    };

    struct Result {
        bool is_final = false;        // it ended the job
        std::vector<NodeId> holders;  // when it was first seen
    };
    using Results = std::map<store::AttemptId, Result>;

    History(World& world, const Machines& machines)
        : pins(world, machines), world_(world), machines_(machines) {}

    // After each turn of a machine: checks what it has done, and learns from what it has applied.
    void observe(Machine& machine);

    // In all epochs.
    const std::vector<Happening>& of(store::BatchId batch) { return happenings_[batch]; }
    std::size_t count(store::BatchId batch, store::EventKind kind);  // of jobs
    // The attempts at a job whose results some epoch has. Epochs may give a batch different numbers.
    const Results& results(const std::string& key, store::Proc proc) { return results_[{key, proc}]; }
    // How often the job was retried after it had failed, in all epochs.
    std::size_t revivals(const std::string& key, store::Proc proc) { return revivals_[{key, proc}].size(); }
    // The attempt that ended a job which the latest epoch has retried.
    std::optional<store::AttemptId> result_of_retry(store::JobId job) const;
    // It was retried at a time when its inputs may have given way, or gone unmended.
    bool may_lack_inputs(store::BatchId batch) const { return unprotected_.contains(batch); }
    // Every holder of one of those has been scrapped.
    bool lost_files(const std::string& key, store::Proc proc);
    std::size_t epochs() const { return eras_.size(); }

    // In the latest epoch, as far as any replica has come.
    store::Epoch epoch() const { return eras_.empty() ? store::Epoch{} : eras_.rbegin()->first; }
    store::Index applied() const { return eras_.empty() ? 0 : eras_.rbegin()->second.applied; }
    // Null if it does not have that batch.
    const store::BatchRecord* record(store::BatchId batch) const;

    Pins pins;                                      // made in the latest epoch
    std::function<void(store::BatchId)> on_change;  // of a batch's record or attempts

private:
    struct Era {
        std::map<store::Index, std::size_t> states;  // hashed
        store::Index applied = 0;
        store::Term term = 0;  // the last in which anyone led
        store::EventNumber last_event = 0;
        std::map<store::BatchId, store::BatchRecord> batches;
        std::set<store::JobId> ended_jobs;
        std::set<store::JobId> failed_jobs;  // of those
        std::map<store::JobId, std::optional<store::AttemptId>> retried;
        std::set<store::AttemptId> ended_attempts;
    };
    struct Seen {
        store::Index applied = 0;
        std::size_t digest = 0;
        store::Term leads_in = 0;
        bool operator==(const Seen&) const = default;
    };

    void begin(Era& era, const store::Table& state);
    void advance(Era& era, const store::Table& state, const std::set<store::BatchId>& touched);
    void add_result(const store::Queue& queue, store::JobId job, const store::Attempt& attempt,
                    bool is_final);
    void learn(Era& era, const store::Queue& queue, const store::Event& event);
    void follow_jobs(Era& era, const Happening& happening);
    void add_revival(const store::Queue& queue, const store::Event& event);
    void protect_inputs_again(const store::Queue& queue, store::BatchId batch);
    void check_leader(Era& era, Machine& leader);
    bool is_latest(const Era& era) const { return &era == &eras_.rbegin()->second; }

    World& world_;
    const Machines& machines_;
    std::map<NodeId, Seen> seen_;
    std::map<store::Epoch, Era> eras_;
    std::map<store::BatchId, std::vector<Happening>> happenings_;
    std::map<std::pair<std::string, store::Proc>, Results> results_;
    std::map<std::pair<std::string, store::Proc>, std::set<std::pair<store::EventNumber, Millis>>> revivals_;
    std::set<store::BatchId> unprotected_;
};

}  // namespace grid::sim
