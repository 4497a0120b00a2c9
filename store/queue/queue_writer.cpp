#include "store/queue/queue_writer.hpp"

#include "store/pool/counter.hpp"

namespace grid::store {
namespace {

Proc& tally(BatchRecord& batch, JobState state) {
    if (state == JobState::idle) return batch.idle;
    return state == JobState::held ? batch.held : batch.removed;
}

}  // namespace

void QueueWriter::charge(BatchRecord& batch) {
    const std::uint64_t pinned = batch.result_bytes + (batch.needs_inputs() ? batch.input_bytes : 0);
    if (pinned == batch.charged) return;
    save(table_, key(StateKey::usage, batch.owner), queue_.usage(batch.owner) + pinned - batch.charged);
    batch.charged = pinned;
}

std::vector<Event> QueueWriter::finish() {
    for (auto& [id, batch] : records_) {
        charge(batch);
        if (batch.finished()) batch.ended_at = time_;  // or its last delivery
        if (!batch.needs_inputs() && needed_inputs_.contains(id) && batch.failed > 0 && format_3())
            batch.retry_until = time_ + Queue::inputs_kept_for;
        GRID_ASSERT(batch.idle + batch.active + batch.held + batch.removed + batch.succeeded + batch.failed ==
                    batch.count);
        save(table_, key(StateKey::batch, id), batch);
        if (batch.finished()) table_.erase(key(StateKey::unfinished, id));
    }
    use_.write(table_, time_);
    return std::move(events_);
}

BatchRecord& QueueWriter::record(BatchId id) {
    if (const auto cached = records_.find(id); cached != records_.end()) return cached->second;
    BatchRecord& batch = records_[id] = queue_.batch(id).value();
    if (batch.needs_inputs()) needed_inputs_.insert(id);
    return batch;
}

bool QueueWriter::format_3() {
    // The entry itself may raise it.
    format_3_ = format_3_ || counted(table_, Counter::format) >= 3;
    return format_3_;
}

void QueueWriter::put_span(BatchId id, const Span& span) {
    save(table_, key(StateKey::span, id, span.end - 1), last_spans_[id] = span);
}

Span QueueWriter::span_from(JobId id) {
    Span& known = last_spans_[id.batch];
    if (known.first <= id.proc && id.proc < known.end) return known;
    known = {};
    each<Span>(table_, key(StateKey::span, id.batch), key(StateKey::span, id.batch, id.proc),
               [&](std::string_view, Span span) {
                   known = std::move(span);
                   return false;
               });
    return known;
}

void QueueWriter::cut_span(BatchId id, Proc first, Proc end) {
    Span whole = span_from({id, first});
    last_spans_.erase(id);
    GRID_ASSERT(whole.first <= first && first < end && end <= whole.end);
    tally(record(id), whole.state) -= end - first;
    if (whole.first < first) {
        Span before = whole;
        before.end = first;
        put_span(id, before);
    }
    whole.first = end;
    whole.first < whole.end ? put_span(id, whole) : table_.erase(key(StateKey::span, id, whole.end - 1));
}

EventNumber QueueWriter::settle(Event event, JobState state) {
    const BatchId id = event.batch;
    Span span{event.first, event.end, state, event.reason, time_};
    span.event = announce(std::move(event));
    put_span(id, span);
    tally(record(id), state) += span.end - span.first;
    return span.event;
}

EventNumber QueueWriter::announce(Event event) {
    BatchRecord& batch = record(event.batch);
    event.time = time_;
    for (const Proc end = event.end; event.first < end; event.first = event.end) {
        event.end = std::min(end, event.first + max_event_jobs);
        event.number = count_up(table_, Counter::event);
        const std::string bytes = encode(event);
        table_.put(key(StateKey::event, event.number), bytes);
        if (event.number > Queue::kept_events)
            table_.erase(key(StateKey::event, event.number - Queue::kept_events));
        if (event.kind == EventKind::finished || event.kind == EventKind::removed) {
            save(table_, key(StateKey::history, ~event.number),
                 HistoryEntry{event.batch, event.first, event.end, batch.owner});
        }
        if (batch.delivers) {
            if (batch.announced == batch.delivered) table_.put(key(StateKey::undelivered, event.batch), {});
            table_.put(key(StateKey::outbox, event.batch, event.number), bytes);
            batch.announced = event.number;
        }
        events_.push_back(event);
    }
    return event.number;
}

}  // namespace grid::store
