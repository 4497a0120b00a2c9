#pragma once

#include <map>

#include "store/queue/commands.hpp"
#include "store/queue/queue.hpp"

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

    bool wrote(BatchId id) const { return records_.contains(id); }
    // Frees every number and key that no batch has used.
    void drop_reservations();

    // Stores the batches' records, and returns what happened.
    std::vector<Event> finish();

    // A submission may take this long from its reservation to its acceptance.
    static constexpr Millis reserved_for = 24h;

private:
    BatchRecord& record(BatchId id);
    bool already_accepted(const Stage& stage);
    void expire_reservations();
    void drop_reservation(BatchId id);
    void charge(BatchRecord& batch);

    std::optional<Attempt> active_attempt(AttemptId id) const;
    void save_latest(JobId id, const Attempt& attempt);
    void end_attempt(JobId id, Attempt& attempt, Phase phase);
    void note(JobId id);
    std::uint64_t act_on(const Act& command, BatchId id, Proc first, Proc end);
    void remember_answer(std::uint64_t request, std::uint64_t answer);

    void put_span(BatchId id, const Span& span);
    // Takes [first, end), which must lie within one span, out of it.
    void cut_span(BatchId id, Proc first, Proc end);
    // Announces the event, and puts its jobs into a span of that state.
    EventNumber settle(Event event, JobState state);
    EventNumber announce(Event event);

    Table& table_;
    Queue queue_;
    Millis time_;
    std::map<BatchId, BatchRecord> records_;
    std::vector<Event> events_;
};

}  // namespace grid::store
