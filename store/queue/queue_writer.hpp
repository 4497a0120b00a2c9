#pragma once

#include <map>
#include <set>

#include "store/queue/commands.hpp"
#include "store/queue/queue.hpp"
#include "store/queue/use.hpp"

namespace grid::store {

// Applies the queue's commands of one log entry. Each returns a number for whoever proposed it, or
// throws Error before it has changed anything. One that has become moot does nothing and returns 0.
class QueueWriter {
public:
    QueueWriter(Table& table, Millis time) : table_(table), queue_(table), time_(time) {}

    std::uint64_t apply(const Reserve& command);  // the batch's number
    std::uint64_t apply(const Stage& command);
    std::uint64_t apply(const Accept& command);  // how many jobs
    std::uint64_t apply(const Assign& command);  // the attempt's number
    std::uint64_t apply(const Start& command);
    std::uint64_t apply(const Finish& command);
    std::uint64_t apply(const Requeue& command);
    std::uint64_t apply(const Act& command);  // how many jobs changed
    std::uint64_t apply(const Delivered& command);
    std::uint64_t apply(const AddHolder& command);
    std::uint64_t apply(const Reclaim& command);  // the number to submit under; 0 if the pool has the batch
    std::uint64_t apply(const Abandon& command);
    std::uint64_t apply(const Collect& command);
    std::uint64_t apply(const Enforce& command);  // how many jobs changed
    std::uint64_t apply(const Amend& command);    // the same, perhaps with more_to_do
    std::uint64_t apply(const Retry& command);
    std::uint64_t apply(const KeepLogs& command);
    std::uint64_t apply(const SaveCheckpoint& command);
    std::uint64_t apply(const Suspend& command);
    std::uint64_t apply(const EndDag& command);

    bool wrote(BatchId id) const { return records_.contains(id); }
    // Frees every number and key that no batch has used.
    void drop_reservations();

    // Stores the batches' records, and returns what happened.
    std::vector<Event> finish();
    const std::vector<JobRange>& amended() const { return amended_; }
    const std::vector<BatchId>& new_terms() const { return new_terms_; }

    // A submission may take this long from its reservation to its acceptance.
    static constexpr Millis reserved_for = 24h;

private:
    struct Change;

    // accepting.cpp
    bool already_accepted(const Stage& stage);
    void expire_reservations();
    void drop_reservation(BatchId id);

    // attempts.cpp
    std::uint64_t conclude(const Finish& command);
    void hand_over(const Finish& command, Attempt& attempt);
    std::optional<Attempt> active_attempt(AttemptId id) const;
    void save_latest(JobId id, const Attempt& attempt);
    void save_attempt(JobId id, const Attempt& attempt);
    void end_attempt(JobId id, Attempt& attempt, Phase phase, const std::string& reason);
    void note(JobId id);
    static bool has_note(const Attempt& attempt) {
        return !attempt.outcomes.front().note.empty() || !attempt.delivery_note.empty();
    }

    // acts.cpp
    std::vector<job::Selector> batches_of_caller(const Act& command);
    std::uint64_t act_on(const Enforce& move, bool spares_own_holds);
    std::uint64_t let_go(JobRange jobs);
    void remember_answer(std::uint64_t request, std::uint64_t answer);

    // amending.cpp
    std::uint64_t go_on_with(const Change& change);
    std::pair<Proc, Proc> jobs_to_visit(const job::Selector& selector, const Change& change, bool tidying);
    std::optional<BatchRecord> current(BatchId id) const;
    void check(const Change& change) const;
    void amend_terms(BatchId id, const job::Attributes& terms);
    Proc window_end(JobRange jobs, const Change& change);
    std::uint64_t amend_waiting(JobRange jobs, const Change& change);
    std::uint64_t retry(JobRange jobs, const Change& change);
    void take_back_failure(JobId id, const Attempt& attempt);
    void find_firsts(JobRange jobs);
    bool may_run_again(const BatchRecord& batch) const;
    void amend(JobRange jobs, const job::Attributes& changes);

    // queue_writer.cpp
    bool format_3();
    BatchRecord& record(BatchId id);
    void charge(BatchRecord& batch);
    void put_span(BatchId id, const Span& span);
    // The one that holds the job, or else the next one, or else an empty one.
    Span span_from(JobId id);
    // Takes [first, end), which must lie within one span, out of it.
    void cut_span(BatchId id, Proc first, Proc end);
    // Announces the event, and puts its jobs into a span of that state.
    EventNumber settle(Event event, JobState state);
    EventNumber announce(Event event);

    Table& table_;
    Queue queue_;
    Millis time_;
    bool format_3_ = false;
    std::map<BatchId, BatchRecord> records_;
    std::map<BatchId, Span> last_spans_;  // as stored; the next assignment usually cuts the same
    std::set<BatchId> needed_inputs_;     // of the records, before this entry
    std::size_t work_ = 0;                // that Amend and Retry have done in it
    UseCharges use_;
    std::vector<Event> events_;
    std::vector<JobRange> amended_;
    std::vector<BatchId> new_terms_;
};

}  // namespace grid::store
