// Editing jobs, and running failed ones again. A request may touch millions of rows, so it is done a window
// of jobs at a time, and the state remembers how far it has come.

#include "job/terms.hpp"
#include "store/pool/state_keys.hpp"
#include "store/queue/queue_writer.hpp"
#include "store/records.hpp"

namespace grid::store {
namespace {

// In rows: some milliseconds for every copy of the log.
constexpr std::size_t work_per_entry = 2000;
constexpr std::size_t bytes_per_row = 512;

struct Progress {
    std::uint64_t changed = 0;
    std::size_t step =
        0;  // a selector; a retry then goes over them again, to find its batches' first failures
    Proc proc = 0;
    GRID_FIELDS(changed, step, proc)
};

std::vector<job::Selector> without_repeats(std::vector<job::Selector> jobs) {
    std::ranges::sort(jobs);  // a batch comes before its jobs
    std::vector<job::Selector> kept;
    for (const job::Selector& next : jobs) {
        if (kept.empty() || (kept.back() != next && kept.back() != job::Selector{next.batch}))
            kept.push_back(next);
    }
    return kept;
}

bool held_by_pool(const Span& span) {
    return span.state == JobState::held && span.reason.code != HoldCode::by_user &&
           span.reason.code != HoldCode::submitted;
}

// The attempts with which jobs in the range completed, or left them in a span that is `wanted`.
std::vector<std::pair<Proc, Attempt>> last_attempts(const Queue& queue, JobRange jobs,
                                                    const std::vector<Span>& spans,
                                                    bool (*wanted)(const Span&) = nullptr) {
    std::vector<std::pair<Proc, Attempt>> found;
    auto span = spans.begin();
    queue.each_latest(jobs.batch, jobs.first, jobs.end, [&](Proc proc, const Attempt& attempt) {
        while (span != spans.end() && span->end <= proc) ++span;
        const bool in_span = span != spans.end() && span->first <= proc;
        if (in_span ? wanted != nullptr && wanted(*span) : !attempt.active())
            found.emplace_back(proc, attempt);
        return true;
    });
    return found;
}

// The ranges of one batch's amendments. Equal neighbours are one row.
class Amendments {
public:
    Amendments(Table& table, BatchId id) : table_(table), id_(id) {}

    // It must lie within one amendment, or touch none.
    void replace(Amendment piece) {
        if (auto whole = holding(piece.first)) {
            erase(*whole);
            put({whole->first, piece.first, whole->attributes});
            put({piece.end, whole->end, whole->attributes});
        }
        for (const auto& next :
             {piece.first > 0 ? holding(piece.first - 1) : std::nullopt, holding(piece.end)}) {
            if (!next || next->attributes != piece.attributes) continue;
            erase(*next);
            piece.first = std::min(piece.first, next->first);
            piece.end = std::max(piece.end, next->end);
        }
        put(piece);
    }

private:
    std::optional<Amendment> holding(Proc proc) const {
        std::optional<Amendment> found;
        each<Amendment>(table_, key(StateKey::amendment, id_), key(StateKey::amendment, id_, proc),
                        [&](std::string_view, Amendment next) {
                            if (next.first <= proc) found = std::move(next);
                            return false;
                        });
        return found;
    }
    void put(const Amendment& row) {
        if (row.first < row.end) save(table_, key(StateKey::amendment, id_, row.end - 1), row);
    }
    void erase(const Amendment& row) { table_.erase(key(StateKey::amendment, id_, row.end - 1)); }

    Table& table_;
    BatchId id_;
};

}  // namespace

struct QueueWriter::Change {
    Change(const Amend& request, bool is_retry)
        : command(request), retries(is_retry), jobs(without_repeats(request.jobs)) {
        for (const auto& attribute : request.attributes)
            (job::is_term(attribute.first) ? terms : own).insert(attribute);
        own_bytes = encode(own).size();
    }

    const Amend& command;
    bool retries;
    std::vector<job::Selector> jobs;
    job::Attributes terms, own;
    std::size_t own_bytes = 0;
};

std::uint64_t QueueWriter::apply(const Amend& command) { return go_on_with({command, false}); }
std::uint64_t QueueWriter::apply(const Retry& command) { return go_on_with({command, true}); }

std::uint64_t QueueWriter::go_on_with(const Change& change) {
    const std::string answer_key = key(StateKey::answer, change.command.request);
    const std::string progress_key = key(StateKey::progress, change.command.request);
    const auto answer = load<std::uint64_t>(table_, answer_key);
    if (answer && (*answer & more_to_do) == 0) return *answer;
    if (!answer) {
        check(change);
        remember_answer(change.command.request, more_to_do);
        for (const job::Selector& selector : change.jobs) amend_terms(selector.batch, change.terms);
    }

    Progress at = load<Progress>(table_, progress_key).value_or(Progress{});
    const std::size_t steps = change.jobs.size() * (change.retries ? 2 : 1);
    while (at.step < steps && work_ < work_per_entry) {
        const bool tidying = at.step >= change.jobs.size();
        const job::Selector& selector = change.jobs[at.step % change.jobs.size()];
        const BatchId id = selector.batch;
        const auto [first, end] = jobs_to_visit(tidying ? job::Selector{id} : selector, change, tidying);
        JobRange window{id, std::max(first, at.proc), end};
        if (window.first < end) {
            window.end = window_end(window, change);
            if (tidying) find_firsts(window);
            if (!tidying)
                at.changed += change.retries ? retry(window, change) : amend_waiting(window, change);
        }
        ++work_;
        at.proc = window.end < end ? window.end : 0;
        if (at.proc == 0) ++at.step;
    }
    const std::uint64_t so_far = at.changed | (at.step < steps ? more_to_do : 0);
    at.step < steps ? save(table_, progress_key, at) : table_.erase(progress_key);
    save(table_, answer_key, so_far);
    return so_far;
}

// None if there is nothing left to find among them.
std::pair<Proc, Proc> QueueWriter::jobs_to_visit(const job::Selector& selector, const Change& change,
                                                 bool tidying) {
    const auto batch = current(selector.batch);  // it may have been forgotten since the request began
    if (!batch) return {};
    const bool lacks_firsts =
        (batch->failed > 0 && !batch->first_failed) || (batch->noted > 0 && !batch->first_noted);
    const bool has_some =
        change.retries ? batch->failed + batch->held > 0 && may_run_again(*batch) : !batch->finished();
    return (tidying ? lacks_firsts : has_some) ? procs_of(selector, *batch) : std::pair<Proc, Proc>{};
}

// Without making it one of the records that the entry writes, which would prolong its history.
std::optional<BatchRecord> QueueWriter::current(BatchId id) const {
    return records_.contains(id) ? records_.at(id) : queue_.batch(id);
}

void QueueWriter::check(const Change& change) const {
    for (const job::Selector& selector : change.command.jobs)
        check_owner(change.command.caller, selector.batch, queue_.batch_of(selector));
    for (const job::Selector& selector : change.jobs) {
        const BatchRecord batch = *current(selector.batch);
        if (!change.terms.empty() && selector.proc && batch.count > 1) {
            throw Error{fmt::format("{} holds for a whole batch, not for job {}", change.terms.begin()->first,
                                    selector.text()),
                        fmt::format("name the batch, {}", selector.batch)};
        }
        if (change.retries && batch.failed > 0 && !may_run_again(batch)) {
            throw Error{
                fmt::format(
                    "the pool no longer has the inputs of batch {}: it keeps them for {} after delivery",
                    selector.batch, format_duration(Queue::inputs_kept_for)),
                "submit the failed jobs again", "not_found"};
        }
    }
}

bool QueueWriter::may_run_again(const BatchRecord& batch) const {
    return batch.needs_inputs() || time_ < batch.retry_until;
}

void QueueWriter::amend_terms(BatchId id, const job::Attributes& terms) {
    if (terms.empty()) return;
    auto all = load<job::Attributes>(table_, key(StateKey::terms, id)).value_or(job::Attributes{});
    for (const auto& [name, text] : terms) all[name] = text;
    save(table_, key(StateKey::terms, id), all);
    new_terms_.push_back(id);
}

// So far that the jobs before it have about as many rows as the entry has room for.
Proc QueueWriter::window_end(JobRange jobs, const Change& change) {
    std::size_t most = 0;
    for (const StateKey kind : {StateKey::span, StateKey::amendment, StateKey::latest}) {
        if (kind == StateKey::latest && !change.retries) continue;
        std::size_t work = 0;
        table_.scan(key(kind, jobs.batch), key(kind, jobs.batch, jobs.first),
                    [&](std::string_view at, std::string_view row) {
                        const auto end = static_cast<Proc>(key_number(at, 1) + 1);
                        work += 1 + (row.size() + change.own_bytes) / bytes_per_row;
                        if (work_ + work >= work_per_entry) jobs.end = std::min(jobs.end, end);
                        return end < jobs.end;
                    });
        most = std::max(most, work);
    }
    work_ += most;
    return jobs.end;
}

std::uint64_t QueueWriter::amend_waiting(JobRange jobs, const Change& change) {
    std::uint64_t changed = change.terms.empty() ? 0 : queue_.active(jobs.batch, jobs.first, jobs.end).size();
    for (const Span& span : queue_.spans(jobs.batch, jobs.first, jobs.end)) {
        if (span.state == JobState::removed) continue;
        amend({jobs.batch, span.first, span.end}, change.own);
        changed += span.end - span.first;
    }
    return changed;
}

std::uint64_t QueueWriter::retry(JobRange jobs, const Change& change) {
    const BatchId id = jobs.batch;
    const std::vector<Span> spans = queue_.spans(id, jobs.first, jobs.end);
    const Amend& command = change.command;
    const Reason reason{command.reason.empty() ? "retried by " + command.caller.name : command.reason};
    std::vector<Event> wakings;
    auto held = spans.begin();
    for (auto& [proc, attempt] : last_attempts(queue_, jobs, spans, held_by_pool)) {
        while (held != spans.end() && held->end <= proc) ++held;
        if (held == spans.end() || proc < held->first) {
            if (attempt.succeeded()) continue;
            take_back_failure({id, proc}, attempt);
            if (wakings.empty() || wakings.back().end != proc)
                wakings.push_back(
                    {.kind = EventKind::requeued, .batch = id, .first = proc, .reason = reason});
            wakings.back().end = proc + 1;
        }
        attempt.tally = {};
        save_latest({id, proc}, attempt);
    }
    for (const Span& span : spans) {
        if (!held_by_pool(span)) continue;
        cut_span(id, span.first, span.end);
        wakings.push_back({.kind = EventKind::released,
                           .batch = id,
                           .first = span.first,
                           .end = span.end,
                           .reason = reason});
    }
    std::uint64_t changed = 0;
    for (Event& event : wakings) {
        amend({id, event.first, event.end}, change.own);
        // A new coordinator passes over the amendments of jobs that have ended.
        if (change.own.empty() && !queue_.amendments(id, event.first, event.end, 1).empty())
            amended_.push_back({id, event.first, event.end});
        changed += event.end - event.first;
        settle(std::move(event), JobState::idle);
    }
    return changed;
}

// The job's span must follow.
void QueueWriter::take_back_failure(JobId id, const Attempt& attempt) {
    BatchRecord& batch = record(id.batch);
    if (batch.finished()) table_.put(key(StateKey::unfinished, id.batch), batch.owner);
    if (std::exchange(batch.fetched, false)) batch.abandoned = "its earlier results were fetched";
    batch.retry_until = {};
    --batch.failed;
    ++batch.retries;
    batch.run_time -= std::min(batch.run_time, run_time_of(attempt));
    if (has_note(attempt) && batch.noted > 0) --batch.noted;
    if (batch.first_failed == id.proc) batch.first_failed.reset();
    if (batch.first_noted == id.proc || batch.noted == 0) batch.first_noted.reset();
    table_.erase(key(StateKey::history, ~attempt.event));
    table_.erase(key(StateKey::left, id.batch, id.proc));
}

void QueueWriter::find_firsts(JobRange jobs) {
    BatchRecord& batch = record(jobs.batch);
    for (const auto& [proc, attempt] :
         last_attempts(queue_, jobs, queue_.spans(jobs.batch, jobs.first, jobs.end))) {
        if (!batch.first_failed && !attempt.succeeded()) batch.first_failed = proc;
        if (!batch.first_noted && batch.noted > 0 && has_note(attempt)) batch.first_noted = proc;
    }
}

void QueueWriter::amend(JobRange jobs, const job::Attributes& changes) {
    if (changes.empty()) return;
    const std::string marker = key(StateKey::terms, jobs.batch);
    if (!table_.get(marker)) save(table_, marker, job::Attributes{});
    Amendments rows(table_, jobs.batch);
    Proc next = jobs.first;
    for (Amendment& earlier : queue_.amendments(jobs.batch, jobs.first, jobs.end)) {
        if (next < earlier.first) rows.replace({next, earlier.first, changes});
        next = earlier.end;
        for (const auto& [name, text] : changes) earlier.attributes[name] = text;
        rows.replace(std::move(earlier));
    }
    if (next < jobs.end) rows.replace({next, jobs.end, changes});
    amended_.push_back(jobs);
}

}  // namespace grid::store
