#include "node/coordinator/watchers.hpp"

#include "node/coordinator/decisions.hpp"
#include "node/coordinator/listing.hpp"

namespace grid::node {
namespace {

using store::JobState;

constexpr std::size_t max_notes = 10;

std::string describe_failure(store::JobId id, const store::Outcome& outcome) {
    const std::string end = outcome.signal != 0 ? fmt::format("was ended by signal {}", outcome.signal)
                                                : fmt::format("exited with status {}", outcome.exit_code);
    return fmt::format("job {0} {1}; `grid logs --stderr {0}` may say why", id.text(), end);
}

// Adds to a summary what there is to say about one job.
class Summary {
public:
    explicit Summary(const store::Queue& queue) : queue_(queue) {}

    void add_job(store::JobId id) {
        const store::Job job = queue_.job(id);
        if (job.state == JobState::held) {
            ++reply.held;
            say_held(id, *job.span);
        } else if (job.state == JobState::removed) {
            ++reply.removed;
        } else {
            const store::Outcome& outcome = job.attempt->outcomes.front();
            ++(outcome.succeeded() ? reply.succeeded : reply.failed);
            if (!outcome.succeeded()) say(describe_failure(id, outcome));
            say_note(id, 0);
        }
    }

    void add_batch(store::BatchId id) {
        const store::BatchRecord batch = *queue_.batch(id);
        reply.succeeded += batch.succeeded;
        reply.failed += batch.failed;
        reply.removed += batch.removed;
        reply.held += batch.held;
        if (batch.first_failed) {
            const store::JobId job{id, *batch.first_failed};
            say(describe_failure(job, queue_.latest(job)->outcomes.front()));
        }
        if (batch.first_noted) say_note({id, *batch.first_noted}, batch.noted - 1);
        if (batch.held == 0) return;
        const auto spans = queue_.spans(id, 0, batch.count, api::max_page_jobs);
        const auto held = std::ranges::find(spans, JobState::held, &store::Span::state);
        if (held != spans.end()) say_held({id, held->first}, *held);
    }

    void say(std::string note) {
        if (!note.empty() && reply.notes.size() < max_notes) reply.notes.push_back(std::move(note));
    }

    api::Wait::Reply reply;

private:
    void say_held(store::JobId id, const store::Span& span) {
        say(fmt::format("job {} is held: {}", id.text(), span.reason.text));
    }

    void say_note(store::JobId id, store::Proc others) {
        const auto attempt = queue_.latest(id);
        const std::string note = attempt->outcomes.empty() ? "" : note_of(*attempt);
        if (note.empty()) return;
        say(fmt::format("job {}: {}", id.text(), note));
        if (others > 0)
            say(fmt::format("{} more of its batch's jobs have such a note: see `grid history {}`", others,
                            id.batch));
    }

    const store::Queue& queue_;
};

// Sorted, with no job named twice.
std::vector<job::Selector> distinct(std::vector<job::Selector> selectors) {
    std::ranges::sort(selectors);
    std::vector<job::Selector> result;
    for (const job::Selector& next : selectors) {
        const bool covered =
            !result.empty() && (result.back() == next || result.back() == job::Selector{next.batch});
        if (!covered) result.push_back(next);
    }
    return result;
}

}  // namespace

Watchers::~Watchers() {
    for (const auto& [id, watcher] : watchers_) {
        context_.timers.cancel(watcher.timeout);
        watcher.fail(stepped_down());
    }
}

// A batch may have been forgotten since the last look.
std::optional<store::BatchId> Watchers::look(const Watcher& watcher, bool last_chance) {
    try {
        return watcher.look(last_chance);
    } catch (const Error& error) {
        watcher.fail(error);
        return std::nullopt;
    }
}

void Watchers::park(Watcher watcher, Millis until) {
    const auto batch = look(watcher, context_.now() >= until);
    if (!batch) return;
    const WatcherId id{*batch, ++serial_};
    watcher.timeout = context_.timers.after(until - context_.now(),
                                            [this, id] { look(watchers_.extract(id).mapped(), true); });
    watchers_[id] = std::move(watcher);
}

void Watchers::has_news(store::BatchId id) {
    std::vector<Watcher> woken;
    for (auto at = watchers_.lower_bound({id, 0}); at != watchers_.end() && at->first.first == id;
         at = watchers_.erase(at)) {
        context_.timers.cancel(at->second.timeout);
        woken.push_back(std::move(at->second));
    }
    for (Watcher& watcher : woken) {
        const Millis until = watcher.timeout.first;
        park(std::move(watcher), until);
    }
}

void Watchers::await(NodeId from, Await request, const Then<Await::Reply>& then) {
    for (const auto& selector : request.jobs) queue_.batch_of(selector);
    auto look = [this, from, then, jobs = distinct(std::move(request.jobs)),
                 next = std::size_t{0}](bool last_chance) mutable -> std::optional<store::BatchId> {
        // Those before `next` had settled. They are checked again at the end, since a held job can be
        // released.
        for (const bool again : {false, true}) {
            if (next < jobs.size() && again) break;
            if (again) next = 0;
            while (next < jobs.size() && settled(jobs[next], from)) ++next;
        }
        if (next == jobs.size()) {
            then(Await::Reply{summary(jobs)});
            return std::nullopt;
        }
        const store::BatchId batch = jobs[next].batch;
        const std::string trouble = trouble_(batch);
        if (!trouble.empty() && settled(jobs[next], no_node)) {
            then(Error{fmt::format("the results of batch {} cannot be delivered: {}", batch, trouble),
                       fmt::format("mend that, then wait again: the pool keeps the results and goes on "
                                   "trying. Or take them with `grid fetch --take {} DIR`",
                                   batch),
                       "system"});
        } else if (last_chance) {
            then(Await::Reply{});
        } else {
            return batch;
        }
        return std::nullopt;
    };
    park({std::move(look), then}, context_.now() + request.park);
}

bool Watchers::settled(const job::Selector& selector, NodeId asker) const {
    const store::BatchRecord batch = queue_.batch_of(selector);
    const bool needs_files = batch.delivers && batch.home == asker;
    if (!selector.proc)
        return batch.idle + batch.active == 0 && (!needs_files || batch.delivered == batch.announced);
    const store::Job job = queue_.job({selector.batch, *selector.proc});
    if (job.state == JobState::idle || job.state == JobState::active) return false;
    return !needs_files || batch.delivered >= (job.span ? job.span->event : job.attempt->event);
}

api::Wait::Reply Watchers::summary(const std::vector<job::Selector>& selectors) const {
    Summary summary(queue_);
    for (store::BatchId last = 0; const auto& [batch, proc] : selectors) {
        if (std::exchange(last, batch) != batch) summary.say(whereabouts(batch, *queue_.batch(batch)));
        proc ? summary.add_job({batch, *proc}) : summary.add_batch(batch);
    }
    return std::move(summary.reply);
}

void Watchers::locate(const Locate& request, const Then<Locate::Reply>& then) {
    const store::BatchRecord batch = queue_.batch_of(request.job);
    check_owner(request.caller, request.job.batch, batch);
    if (!request.job.proc && batch.count > 1) {
        throw Error{
            fmt::format("batch {} has {} jobs, each with its own output", request.job.batch, batch.count),
            fmt::format("name one of them, such as {}.0", request.job.batch)};
    }
    const auto look = [this, request, then](bool last_chance) -> std::optional<store::BatchId> {
        Locate::Reply reply = find(request);
        if (!last_chance && !reply.settled && reply.stage() == request.seen) return request.job.batch;
        then(std::move(reply));
        return std::nullopt;
    };
    park({look, then}, context_.now() + request.park);
}

Locate::Reply Watchers::find(const Locate& request) const {
    const store::JobId id{request.job.batch, request.job.proc.value_or(0)};
    store::BatchRecord batch = queue_.batch_of(request.job);
    store::Job job = queue_.job(id);
    // A released job's last result is not its next one.
    const bool stale = request.ordinal == 0 && job.state == JobState::idle;
    Locate::Reply reply{id, stale ? std::nullopt : std::move(job.attempt),
                        job.state != JobState::idle && job.state != JobState::active, std::move(batch)};
    auto& attempt = reply.attempt;
    while (attempt && (attempt->phase == store::Phase::returned ||
                       (request.ordinal != 0 && attempt->ordinal != request.ordinal))) {
        attempt = queue_.attempt_before({id, attempt->number});
    }
    return reply;
}

}  // namespace grid::node
