#include "store/queue/queue.hpp"

#include "store/pool/counter.hpp"

namespace grid::store {

std::optional<BatchRecord> Queue::batch(BatchId id) const {
    return load<BatchRecord>(table_, key(StateKey::batch, id));
}

BatchRecord Queue::batch_of(const job::Selector& selector) const {
    const auto record = batch(selector.batch);
    if (!record) {
        throw Error{
            fmt::format("there is no batch {}", selector.batch),
            "`grid jobs` and `grid history` list the ids; the pool forgets those older than its `history`",
            "not_found"};
    }
    if (selector.proc && *selector.proc >= record->count) {
        throw Error{fmt::format("there is no job {}", selector.text()),
                    fmt::format("batch {0} has the jobs {0}.0 to {0}.{1}", selector.batch, record->count - 1),
                    "not_found"};
    }
    return *record;
}

job::Description Queue::description(BatchId id, const Hash& digest) const {
    std::string bytes;
    const std::string prefix = key(StateKey::description, id, digest);
    table_.scan(prefix, prefix, [&](std::string_view /*key*/, std::string_view part) {
        bytes += part;
        return true;
    });
    return decode<job::Description>(bytes);
}

std::optional<Bytes> Queue::description_part(BatchId id, const Hash& digest, std::uint32_t part) const {
    return table_.get(key(StateKey::description, id, digest, part));
}

FileSet Queue::inputs(BatchId id) const {
    return load<FileSet>(table_, key(StateKey::inputs, id)).value_or(FileSet{});
}

Job Queue::job(JobId id) const {
    Job found{.attempt = latest(id)};
    if (auto holding = spans(id.batch, id.proc, id.proc + 1, 1); !holding.empty()) {
        found.state = holding.front().state;
        found.span = std::move(holding.front());
    } else {
        GRID_ASSERT(found.attempt.has_value());
        found.state = found.attempt->active() ? JobState::active : JobState::completed;
    }
    return found;
}

std::optional<Attempt> Queue::latest(JobId id) const {
    return load<Attempt>(table_, key(StateKey::latest, id.batch, id.proc));
}

std::optional<Attempt> Queue::attempt(AttemptId id) const {
    if (auto last = latest(id.job); last && last->number == id.number) return last;
    return load<Attempt>(table_, key(StateKey::earlier, id.job.batch, id.job.proc, id.number));
}

std::optional<Attempt> Queue::attempt_before(AttemptId id) const {
    if (auto next_lower = attempt({id.job, id.number - 1})) return next_lower;
    std::optional<Attempt> found;  // in an earlier epoch
    each<Attempt>(table_, key(StateKey::earlier, id.job.batch, id.job.proc), {},
                  [&](std::string_view, Attempt earlier) {
                      if (earlier.number >= id.number) return false;
                      found = std::move(earlier);
                      return true;
                  });
    return found;
}

bool Queue::superseded(AttemptId id) const {
    if (const auto found = attempt(id)) return !found->active();
    if (id.number <= attempts_before(counted(table_, Counter::epoch))) return true;
    const BatchId of = id.job.batch;
    const auto record = batch(of);
    if (!record) return of > counted(table_, Counter::epoch_batch) && !may_come(of);  // it was forgotten
    // A rival epoch may have ordered it.
    if (id.job.proc >= record->count) return true;
    const JobState state = job(id.job).state;
    return state == JobState::completed || state == JobState::removed;
}

bool Queue::may_come(BatchId id) const {
    return id > last_batch_number() || table_.get(key(StateKey::reservation, id));
}

std::vector<Span> Queue::spans(BatchId id, Proc first, Proc end, std::size_t limit) const {
    std::vector<Span> found;
    each<Span>(table_, key(StateKey::span, id), key(StateKey::span, id, first),
               [&](std::string_view, Span span) {
                   if (span.first >= end) return false;
                   span.first = std::max(span.first, first);
                   span.end = std::min(span.end, end);
                   found.push_back(std::move(span));
                   return found.size() < limit && found.back().end < end;
               });
    return found;
}

std::vector<Proc> Queue::active(BatchId id, Proc first, Proc end, std::size_t limit) const {
    std::vector<Proc> found;
    table_.scan(key(StateKey::active, id), key(StateKey::active, id, first),
                [&](std::string_view at, std::string_view) {
                    const auto proc = static_cast<Proc>(key_number(at, 1));
                    if (proc < end) found.push_back(proc);
                    return found.size() < limit && proc + 1 < end;
                });
    return found;
}

void Queue::each_unfinished(BatchId from, const std::function<bool(BatchId, std::string_view)>& visit) const {
    table_.scan(key(StateKey::unfinished), key(StateKey::unfinished, from),
                [&](std::string_view at, std::string_view owner) { return visit(key_number(at, 0), owner); });
}

std::vector<BatchId> Queue::undelivered() const {
    std::vector<BatchId> found;
    const std::string prefix = key(StateKey::undelivered);
    table_.scan(prefix, prefix, [&](std::string_view at, std::string_view /*value*/) {
        found.push_back(key_number(at, 0));
        return true;
    });
    return found;
}

void Queue::each_in_outbox(BatchId id, EventNumber after, const std::function<bool(Event)>& visit) const {
    each<Event>(table_, key(StateKey::outbox, id), key(StateKey::outbox, id, after + 1),
                [&](std::string_view /*key*/, Event event) { return visit(std::move(event)); });
}

void Queue::each_in_history(EventNumber from,
                            const std::function<bool(EventNumber, const HistoryEntry&)>& visit) const {
    each<HistoryEntry>(
        table_, key(StateKey::history), key(StateKey::history, ~from),
        [&](std::string_view at, const HistoryEntry& entry) { return visit(~key_number(at, 0), entry); });
}

std::vector<Event> Queue::events(EventNumber after, std::size_t limit) const {
    const EventNumber last = counted(table_, Counter::event);
    if (after >= last) return {};
    if (last - after > kept_events) {
        throw Error{fmt::format("events up to {} are no longer kept", last - kept_events),
                    "read the jobs' present state, then go on from that number", "not_found"};
    }
    std::vector<Event> found;
    each<Event>(table_, key(StateKey::event), key(StateKey::event, after + 1),
                [&](std::string_view, Event event) {
                    found.push_back(std::move(event));
                    return found.size() < limit;
                });
    return found;
}

std::optional<PinId> Queue::find_pin(const std::function<bool(const std::vector<NodeId>&)>& wanted) const {
    constexpr BatchId batches_looked_at = 20'000;
    std::size_t results_left = 50'000;
    std::optional<PinId> found;
    const auto look = [&](PinId pin, const FileSet& set) {
        if (wanted(set.holders)) found = pin;
    };
    const BatchId last = last_batch_number();
    const BatchId from =
        last - counted(table_, Counter::epoch_batch) > batches_looked_at ? last - batches_looked_at : 0;
    each<BatchRecord>(table_, key(StateKey::batch), key(StateKey::batch, from),
                      [&](std::string_view at, const BatchRecord& batch) {
                          const BatchId id = key_number(at, 0);
                          if (batch.settled()) return true;
                          if (!batch.finished()) look(submission_pin(id), inputs(id));
                          each<Attempt>(
                              table_, key(StateKey::latest, id), {},
                              [&](std::string_view job, const Attempt& attempt) {
                                  if (attempt.event > batch.delivered && !attempt.outcomes.empty())
                                      look({{id, static_cast<Proc>(key_number(job, 1))}, attempt.number},
                                           attempt.outcomes.front().files);
                                  results_left -= results_left > 0 ? 1 : 0;
                                  return !found && results_left > 0;
                              });
                          return !found;
                      });
    return found;
}

FileSet Queue::pinned(PinId pin) const {
    if (pin.number == 0) return inputs(pin.job.batch);
    const auto found = attempt(pin);
    return found && !found->outcomes.empty() ? found->outcomes.front().files : FileSet{};
}

Verdict Queue::verdict(PinId pin, Millis now) const {
    const BatchId id = pin.job.batch;
    const auto record = batch(id);
    if (!record) {
        const bool reclaimable = id <= counted(table_, Counter::epoch_batch) &&
                                 now - counted_time(table_, Counter::epoch_began) < reclaimable_for;
        return may_come(id) || reclaimable ? Verdict::keep : Verdict::release;
    }
    if (pin.number == 0) return record->needs_inputs() ? Verdict::keep : Verdict::release;
    const auto found = attempt(pin);
    if (!found) return superseded(pin) ? Verdict::release : Verdict::keep;
    if (found->active()) return Verdict::keep;
    if (found->outcomes.empty()) return Verdict::release;
    if (record->delivered < found->event) return Verdict::keep;
    return now - found->ended_at < logs_kept_for ? Verdict::keep_logs : Verdict::release;
}

std::uint64_t Queue::usage(const std::string& owner) const {
    return load<std::uint64_t>(table_, key(StateKey::usage, owner)).value_or(0);
}

std::optional<BatchId> Queue::accepted_as(const Reserve& request) const {
    const auto id = load<BatchId>(table_, key(StateKey::request_key, request.owner, request.key));
    return id && batch(*id) ? id : std::nullopt;
}

BatchId Queue::last_batch_number() const { return counted(table_, Counter::batch); }

std::pair<Proc, Proc> procs_of(const job::Selector& selector, const BatchRecord& batch) {
    return selector.proc ? std::pair{*selector.proc, *selector.proc + 1} : std::pair{Proc{0}, batch.count};
}

void check_owner(const Caller& caller, BatchId id, const BatchRecord& batch) {
    if (caller.admin || caller.name == batch.owner) return;
    throw Error{fmt::format("batch {} belongs to {}, not to {}", id, batch.owner, caller.name),
                "ask its owner or an administrator", "denied"};
}

}  // namespace grid::store
