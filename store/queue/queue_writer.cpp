#include "store/queue/queue_writer.hpp"

#include "store/pool/counter.hpp"

namespace grid::store {
namespace {

// Far more than can be made while one request is still being retried.
constexpr std::uint64_t kept_answers = 100'000;
// More than one, so that expiry keeps up with the reservations that drive it.
constexpr int expiries_per_reservation = 4;

struct Reservation {
    Reserve request;
    Millis made_at{};
    GRID_FIELDS(request, made_at)
};

Proc& tally(BatchRecord& batch, JobState state) {
    if (state == JobState::idle) return batch.idle;
    return state == JobState::held ? batch.held : batch.removed;
}

Event event_of(EventKind kind, AttemptId id, Reason reason = {}) {
    return {.kind = kind,
            .batch = id.job.batch,
            .first = id.job.proc,
            .end = id.job.proc + 1,
            .attempt = id.number,
            .reason = std::move(reason)};
}

struct Transition {
    EventKind event;
    JobState to;
    bool from_idle, from_held;
};

Transition transition_of(Verb verb) {
    switch (verb) {
        case Verb::remove: return {EventKind::removed, JobState::removed, true, true};
        case Verb::hold: return {EventKind::held, JobState::held, true, false};
        default: return {EventKind::released, JobState::idle, false, true};
    }
}

}  // namespace

std::uint64_t QueueWriter::apply(const Reserve& command) {
    expire_reservations();
    const std::string at = key(StateKey::request_key, command.owner, command.key);
    // The key of a batch from format 1 outlasts the batch.
    const auto known = load<BatchId>(table_, at);
    if (known && (queue_.batch(*known) || table_.get(key(StateKey::reservation, *known)))) return *known;
    const BatchId id = count_up(table_, Counter::batch);
    save(table_, at, id);
    save(table_, key(StateKey::reservation, id), Reservation{command, time_});
    return id;
}

void QueueWriter::expire_reservations() {
    for (int round = 0; round < expiries_per_reservation; ++round) {
        const BatchId id = counted(table_, Counter::expired_reservation) + 1;
        if (id > counted(table_, Counter::batch)) return;
        if (const auto unused = load<Reservation>(table_, key(StateKey::reservation, id))) {
            if (time_ - unused->made_at < reserved_for) return;
            drop_reservation(id);
        }
        count_up(table_, Counter::expired_reservation);
    }
}

void QueueWriter::drop_reservation(BatchId id) {
    const auto unused = load<Reservation>(table_, key(StateKey::reservation, id));
    if (!unused) return;
    table_.erase(key(StateKey::reservation, id));
    table_.erase(key(StateKey::request_key, unused->request.owner, unused->request.key));
    erase_all(table_, key(StateKey::description, id));
}

void QueueWriter::drop_reservations() {
    for (const std::string& at : keys_of(table_, key(StateKey::reservation)))
        drop_reservation(key_number(at, 0));
}

std::uint64_t QueueWriter::apply(const Reclaim& command) {
    if (queue_.accepted_as(command.request)) return 0;
    const std::string at = key(StateKey::request_key, command.request.owner, command.request.key);
    // Another try with the same key is under way, and will be accepted once.
    if (const auto reserved = load<BatchId>(table_, at)) return *reserved;
    const BatchId id = command.batch;
    if (id > counted(table_, Counter::epoch_batch) || queue_.batch(id) ||
        table_.get(key(StateKey::reservation, id)) || table_.get(key(StateKey::forgetting, id)))
        return apply(command.request);
    save(table_, at, id);
    save(table_, key(StateKey::reservation, id), Reservation{command.request, time_});
    return id;
}

bool QueueWriter::already_accepted(const Stage& stage) {
    if (table_.get(key(StateKey::reservation, stage.batch))) return false;
    const auto accepted = queue_.batch(stage.batch);
    if (!accepted) {
        throw Error{
            fmt::format("batch number {} was not used within {}", stage.batch, format_duration(reserved_for)),
            "submit again", "not_found"};
    }
    if (accepted->digest != stage.digest) {
        throw Error{fmt::format("this key was used for batch {}, which has different content", stage.batch),
                    "give each submission a key of its own", "key_reused"};
    }
    return true;
}

std::uint64_t QueueWriter::apply(const Stage& command) {
    if (already_accepted(command)) return 0;
    table_.put(key(StateKey::description, command.batch, command.digest, command.part), command.data);
    return 1;
}

std::uint64_t QueueWriter::apply(const Accept& command) {
    const BatchId id = command.last.batch;
    if (apply(command.last) == 0) return record(id).count;
    const job::Description description = queue_.description(id, command.last.digest);

    const Reserve request = load<Reservation>(table_, key(StateKey::reservation, id))->request;
    BatchRecord& batch = records_[id] = {.owner = request.owner,
                                         .home = command.home,
                                         .delivers = command.delivers,
                                         .digest = command.last.digest,
                                         .count = description.batch.count,
                                         .submitted_at = time_};
    if (counted(table_, Counter::history_from) != 0) {
        batch.key = request.key;
        batch.seal = command.seal;
        batch.input_bytes = command.input_bytes;
    }
    save(table_, key(StateKey::batch, id), batch);
    save(table_, key(StateKey::inputs, id), command.inputs);
    table_.put(key(StateKey::unfinished, id), batch.owner);
    table_.erase(key(StateKey::reservation, id));

    settle({.kind = EventKind::submitted, .batch = id, .end = description.batch.count}, JobState::idle);
    Proc first = 0;
    for (auto run = description.runs.begin(); run != description.runs.end(); ++run) {
        if (run + 1 != description.runs.end() && run[1].held == run->held) continue;
        if (run->held) {
            cut_span(id, first, run->end);
            const Reason reason{"submitted on hold at user's request", HoldCode::submitted};
            settle({.kind = EventKind::held, .batch = id, .first = first, .end = run->end, .reason = reason},
                   JobState::held);
        }
        first = run->end;
    }
    return description.batch.count;
}

std::uint64_t QueueWriter::apply(const Assign& command) {
    const auto [id, proc] = command.job;
    const auto holding = queue_.spans(id, proc, proc + 1);
    if (holding.empty() || holding.front().state != JobState::idle) return 0;
    cut_span(id, proc, proc + 1);

    Attempt attempt{.number = attempts_before(counted(table_, Counter::epoch)) + 1,
                    .ordinal = 1,
                    .placements = command.placements};
    if (const auto last = queue_.latest(command.job)) {
        save(table_, key(StateKey::earlier, id, proc, last->number), *last);
        attempt.number = std::max(attempt.number, last->number + 1);
        attempt.ordinal = last->ordinal + (last->phase == Phase::returned ? 0 : 1);
        attempt.starts = last->starts;
    }
    save_latest(command.job, attempt);
    table_.put(key(StateKey::active, id, proc), {});
    ++record(id).active;
    return attempt.number;
}

std::uint64_t QueueWriter::apply(const Start& command) {
    auto attempt = active_attempt(command.attempt);
    if (!attempt || attempt->phase == Phase::started) return 0;
    attempt->phase = Phase::started;
    attempt->started_at = time_;
    ++attempt->starts;
    save_latest(command.attempt.job, *attempt);
    announce(event_of(EventKind::started, command.attempt));
    return 1;
}

std::uint64_t QueueWriter::apply(const Finish& command) {
    auto attempt = active_attempt(command.attempt);
    if (!attempt || (!command.hold && command.outcomes.size() != attempt->placements.size())) return 0;
    const JobId id = command.attempt.job;
    attempt->outcomes = command.outcomes;
    BatchRecord& batch = record(id.batch);
    Event event = event_of(command.hold ? EventKind::held : EventKind::finished, command.attempt,
                           command.hold.value_or(Reason{}));
    for (const Outcome& outcome : command.outcomes) event.bytes += batch.key.empty() ? 0 : outcome.bytes;
    batch.result_bytes += event.bytes;
    if (command.hold) {
        attempt->event = settle(std::move(event), JobState::held);
    } else {
        attempt->event = announce(std::move(event));
        const bool succeeded = std::ranges::all_of(command.outcomes, &Outcome::succeeded);
        ++(succeeded ? batch.succeeded : batch.failed);
        if (!succeeded && !batch.first_failed) batch.first_failed = id.proc;
        if (!command.outcomes.front().note.empty()) note(id);
    }
    end_attempt(id, *attempt, Phase::finished);
    return 1;
}

std::uint64_t QueueWriter::apply(const Requeue& command) {
    auto attempt = active_attempt(command.attempt);
    if (!attempt) return 0;
    const bool returned = command.returned && attempt->phase == Phase::assigned;
    end_attempt(command.attempt.job, *attempt, returned ? Phase::returned : Phase::stopped);
    settle(event_of(EventKind::requeued, command.attempt, {command.reason}), JobState::idle);
    return 1;
}

std::uint64_t QueueWriter::apply(const Act& command) {
    if (const auto answer = load<std::uint64_t>(table_, key(StateKey::answer, command.request)))
        return *answer;
    std::vector<job::Selector> selectors = command.jobs;
    for (const auto& selector : selectors)
        check_owner(command.caller, selector.batch, queue_.batch_of(selector));
    if (command.all) {
        queue_.each_unfinished(0, [&](BatchId id, std::string_view owner) {
            if (owner == command.caller.name) selectors.push_back({id});
            return true;
        });
    }
    std::uint64_t changed = 0;
    for (const auto& selector : selectors) {
        const auto [first, end] = procs_of(selector, record(selector.batch));
        changed += act_on(command, selector.batch, first, end);
    }
    remember_answer(command.request, changed);
    return changed;
}

std::uint64_t QueueWriter::act_on(const Act& command, BatchId id, Proc first, Proc end) {
    const Transition move = transition_of(command.verb);
    if (move.from_idle) {
        for (const Proc proc : queue_.active(id, first, end)) {
            apply(Requeue{{{id, proc}, queue_.latest({id, proc})->number}, command.reason});
        }
    }
    const Reason reason{command.reason, command.verb == Verb::hold ? HoldCode::by_user : HoldCode::none};
    std::uint64_t changed = 0;
    for (const Span& span : queue_.spans(id, first, end)) {
        if (!(span.state == JobState::idle ? move.from_idle : span.state == JobState::held && move.from_held))
            continue;
        cut_span(id, span.first, span.end);
        settle({.kind = move.event, .batch = id, .first = span.first, .end = span.end, .reason = reason},
               move.to);
        changed += span.end - span.first;
    }
    return changed;
}

void QueueWriter::remember_answer(std::uint64_t request, std::uint64_t answer) {
    const std::uint64_t slot = count_up(table_, Counter::answer) % kept_answers;
    if (const auto oldest = load<std::uint64_t>(table_, key(StateKey::answer_order, slot))) {
        table_.erase(key(StateKey::answer, *oldest));
    }
    save(table_, key(StateKey::answer_order, slot), request);
    save(table_, key(StateKey::answer, request), answer);
}

std::uint64_t QueueWriter::apply(const Delivered& command) {
    if (!queue_.batch(command.batch)) return 0;
    BatchRecord& batch = record(command.batch);
    if (command.through <= batch.delivered || command.through > batch.announced) return 0;

    std::vector<EventNumber> heard;
    queue_.each_in_outbox(command.batch, batch.delivered, [&](const Event& event) {
        if (event.number > command.through) return false;
        heard.push_back(event.number);
        batch.result_bytes -= event.bytes;
        return event.number < command.through;
    });
    for (const EventNumber number : heard) table_.erase(key(StateKey::outbox, command.batch, number));
    batch.delivered = command.through;
    if (batch.delivered == batch.announced) table_.erase(key(StateKey::undelivered, command.batch));

    for (const auto& [proc, text] : command.notes) {
        auto attempt = queue_.latest({command.batch, proc});
        if (!attempt || attempt->outcomes.empty()) continue;
        attempt->delivery_note = text;
        save_latest({command.batch, proc}, *attempt);
        if (attempt->outcomes.front().note.empty()) note({command.batch, proc});
    }
    return 1;
}

std::uint64_t QueueWriter::apply(const AddHolder& command) {
    const auto add = [&](FileSet& files) {
        if (std::ranges::count(files.holders, command.holder) == 0) files.holders.push_back(command.holder);
    };
    const auto [id, proc] = command.pin.job;
    if (!queue_.batch(id)) return 0;
    if (command.pin.number == 0) {
        FileSet inputs = queue_.inputs(id);
        add(inputs);
        save(table_, key(StateKey::inputs, id), inputs);
        return 1;
    }
    auto attempt = queue_.attempt(command.pin);
    if (!attempt || attempt->outcomes.empty()) return 0;
    add(attempt->outcomes.front().files);
    const bool is_latest = queue_.latest(command.pin.job)->number == attempt->number;
    save(table_,
         is_latest ? key(StateKey::latest, id, proc) : key(StateKey::earlier, id, proc, attempt->number),
         *attempt);
    return 1;
}

std::uint64_t QueueWriter::apply(const Abandon& command) {
    if (!queue_.batch(command.batch) || !record(command.batch).delivers) return 0;
    BatchRecord& batch = record(command.batch);
    batch.delivers = false;
    batch.announced = batch.delivered;  // its outbox may be long, and goes when the batch is forgotten
    batch.abandoned = command.reason;
    table_.erase(key(StateKey::undelivered, command.batch));
    return 1;
}

std::uint64_t QueueWriter::apply(const Collect& command) {
    check_owner(command.caller, command.batch, queue_.batch_of({command.batch}));
    BatchRecord& batch = record(command.batch);
    if (batch.succeeded + batch.failed + batch.removed != command.ended.value_or(batch.count)) {
        throw Error{fmt::format("batch {} has jobs that {}", command.batch,
                                command.ended ? "ended during the fetch" : "have not ended"),
                    "fetch it again"};
    }
    if (batch.fetched || (batch.delivers && batch.settled())) return 0;
    apply(Abandon{command.batch, "its delivery was given up"});
    batch.fetched = batch.finished();
    if (batch.fetched) batch.abandoned.clear();
    batch.delivered = batch.announced = counted(table_, Counter::event);
    batch.result_bytes = 0;
    return 1;
}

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
        GRID_ASSERT(batch.idle + batch.active + batch.held + batch.removed + batch.succeeded + batch.failed ==
                    batch.count);
        save(table_, key(StateKey::batch, id), batch);
        if (batch.finished()) table_.erase(key(StateKey::unfinished, id));
    }
    return std::move(events_);
}

BatchRecord& QueueWriter::record(BatchId id) {
    const auto cached = records_.find(id);
    return cached != records_.end() ? cached->second : records_[id] = queue_.batch(id).value();
}

std::optional<Attempt> QueueWriter::active_attempt(AttemptId id) const {
    auto attempt = queue_.latest(id.job);
    if (!attempt || attempt->number != id.number || !attempt->active()) return std::nullopt;
    return attempt;
}

void QueueWriter::save_latest(JobId id, const Attempt& attempt) {
    save(table_, key(StateKey::latest, id.batch, id.proc), attempt);
}

void QueueWriter::end_attempt(JobId id, Attempt& attempt, Phase phase) {
    attempt.phase = phase;
    attempt.ended_at = time_;
    save_latest(id, attempt);
    table_.erase(key(StateKey::active, id.batch, id.proc));
    --record(id.batch).active;
}

void QueueWriter::note(JobId id) {
    BatchRecord& batch = record(id.batch);
    if (batch.noted++ == 0) batch.first_noted = id.proc;
}

void QueueWriter::put_span(BatchId id, const Span& span) {
    save(table_, key(StateKey::span, id, span.end - 1), span);
}

void QueueWriter::cut_span(BatchId id, Proc first, Proc end) {
    Span whole;
    each<Span>(table_, key(StateKey::span, id), key(StateKey::span, id, first),
               [&](std::string_view, Span span) {
                   whole = std::move(span);
                   return false;
               });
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
