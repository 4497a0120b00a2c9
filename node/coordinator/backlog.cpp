#include "node/coordinator/backlog.hpp"

#include "job/fencing.hpp"

namespace grid::node {
namespace {

using store::BatchId;
using store::EventKind;

// Older use has decayed to less than a hundredth.
constexpr int remembered_half_lives = 7;

// A description begins with the attributes that its jobs share, which take less than this.
constexpr std::size_t shared_bytes = 3 * mib;

// Decoding this passes over a description's shapes and runs.
struct Head {
    job::Batch batch;
    GRID_FIELDS(batch)
};

bool may_name_dependencies(std::string_view description) {
    constexpr std::string_view name = job::attribute::after;
    static_assert(std::string_view(job::attribute::after_any).starts_with(name));
    const auto alike = [](char a, char b) { return (a | ' ') == (b | ' '); };  // letters, in either case
    return !std::ranges::search(description.substr(0, shared_bytes), name, alike).empty();
}

}  // namespace

std::string time_until(Millis then, Millis now) {
    return format_duration(std::max<Millis>(1s, std::chrono::ceil<std::chrono::seconds>(then - now)));
}

Backlog::Backlog(Context& context, const store::Table& state, Batches& batches, Scheduler& scheduler)
    : context_(context),
      state_(state),
      queue_(state),
      batches_(batches),
      scheduler_(scheduler),
      dependencies_(queue_),
      obstacles_(context.view, queue_, dependencies_, scheduler) {
    const store::PoolSettings settings = store::read_roster(state).settings;
    const Millis wall = context.environment.wall();
    scheduler.set_settings(settings);
    queue_.each_use(std::max(0ms, wall - remembered_half_lives * settings.half_life),
                    [&](Millis hour, const std::string& owner, const std::string& person,
                        const store::Use& use) { scheduler.add_past_use(hour, owner, person, use, wall); });
}

void Backlog::check(const store::Accept& request) const {
    const store::Stage& last = request.last;
    if (queue_.batch(last.batch)) return;  // the request is repeated
    std::string bytes;
    std::uint32_t part = 0;
    const auto read_until = [&](std::size_t size) {
        for (; part <= last.part && bytes.size() < size; ++part) {
            const auto staged = part < last.part ? queue_.description_part(last.batch, last.digest, part)
                                                 : std::optional(last.data);
            if (!staged) return false;  // the store will refuse it
            bytes += *staged;
        }
        return true;
    };
    if (!read_until(shared_bytes) || !may_name_dependencies(bytes) || !read_until(SIZE_MAX)) return;
    job::BatchReader jobs(std::make_shared<job::Batch>(decode<Head>(bytes).batch));
    const job::Attributes& shared = jobs.batch().shared;
    if (!shared.contains(job::attribute::after) && !shared.contains(job::attribute::after_any)) return;
    const job::Terms terms = job::terms_of(jobs.ad(last.batch, 0));
    if (!terms.after.empty() || !terms.after_any.empty())
        context_.view.roster().require_format(3, "waiting for other jobs");
    dependencies_.check(last.batch, terms);
}

void Backlog::check(const store::Amend& request) const {
    const job::Terms terms = job::terms_of(job::to_ad(request.attributes));
    for (const job::Selector& selector : request.jobs) dependencies_.check(selector.batch, terms);
}

job::Terms Backlog::terms_of(BatchId id) {
    try {
        return job::terms_of(batches_.get(id).ad(id, 0));
    } catch (const Error&) {
        return {};  // an earlier release took these for attributes like any other
    }
}

void Backlog::add_batch(BatchId id, const store::BatchRecord& batch) {
    const job::Terms terms = terms_of(id);
    scheduler_.add_batch(id, *batches_.get(id).description, batch.home, batch.owner,
                         batch.person.empty() ? terms.person : batch.person);
    scheduler_.set_terms(id, terms);
    reshape({id, 0, batch.count});
    if (const store::Proc ended = batch.succeeded + batch.failed; ended > 0 && batch.run_time > 0ms)
        scheduler_.observe_run(id, batch.run_time / ended, ended);
    dependencies_.set(id, terms);
    if (batches_.get(id).jobs.batch().shared.contains(job::attribute::dag)) obstacles_.note_dag(id);
    obstacles_.add_batch(id);
    review_dependants();
}

void Backlog::add_waiting_jobs(BatchId id, const store::BatchRecord& batch, Millis promised_until) {
    for (const store::Span& span : queue_.spans(id, 0, batch.count)) {
        if (span.state == store::JobState::removed) continue;
        if (span.state == store::JobState::idle) scheduler_.set_waiting(id, span.first, span.end, true);
        queue_.each_latest(id, span.first, span.end, [&](store::Proc proc, const store::Attempt& attempt) {
            // One member's word ends a gang, whatever the others do.
            const bool was_cut_short = attempt.phase == store::Phase::stopped ||
                                       (attempt.placements.size() > 1 && attempt.outcomes.empty());
            if (was_cut_short && job::is_fenced(batches_.get(id).jobs.attributes(proc)))
                let_cool({id, proc}, promised_until);
            return true;
        });
    }
}

void Backlog::remove_batch(BatchId id) {
    scheduler_.remove_batch(id);
    obstacles_.remove_batch(id);
    dependencies_.remove(id);
    batches_.drop(id);
}

void Backlog::reshape(const store::JobRange& jobs) {
    for (const job::Shapes& amended : batches_.get(jobs.batch).amended_shapes(jobs.first, jobs.end)) {
        for (store::Proc first = amended.first; const job::Run& run : amended.runs)
            scheduler_.reshape(jobs.batch, std::exchange(first, run.end), run.end, amended.shapes[run.shape]);
    }
}

void Backlog::on_event(const store::Event& event) {
    if (event.within_attempt() || event.kind == EventKind::finished) return;
    const bool waits = event.kind != EventKind::held && event.kind != EventKind::removed;
    scheduler_.set_waiting(event.batch, event.first, event.end, waits);
    for (auto job = withheld_.lower_bound({event.batch, event.first});
         job != withheld_.end() && job->first < store::JobId{event.batch, event.end}; ++job)
        scheduler_.set_waiting(event.batch, job->first.proc, job->first.proc + 1, false);
}

void Backlog::applied(const store::Entry& entry, const store::Applied& applied) {
    if (applied.roster_changed) scheduler_.set_settings(store::read_roster(state_).settings);
    for (const BatchId id : applied.new_terms) {
        if (!scheduler_.has_batch(id)) continue;
        const job::Terms terms = terms_of(id);
        scheduler_.set_terms(id, terms);
        dependencies_.set(id, terms);
    }
    dependencies_.on_events(applied.events);
    review_dependants();
    obstacles_.applied(entry, applied);
}

std::vector<store::Enforce> Backlog::decide() {
    return context_.view.roster().format >= 3 ? dependencies_.decide() : std::vector<store::Enforce>{};
}

void Backlog::review_dependants() {
    for (const BatchId id : dependencies_.take_changed()) obstacles_.review(id);
}

void Backlog::withhold(store::JobId job, Pause pause) {
    const auto [known, is_new] = withheld_.try_emplace(job, pause);
    if (!is_new && known->second.until >= pause.until) return;
    due_.erase({known->second.until, job});
    known->second = pause;
    due_.emplace(pause.until, job);
    scheduler_.set_waiting(job.batch, job.proc, job.proc + 1, false);
}

void Backlog::end_cooling(store::JobId job) {
    Pause& pause = withheld_.at(job);
    if (!pause.cooling) return;
    due_.erase({pause.until, job});
    due_.emplace(pause.until = context_.now(), job);
}

void Backlog::tick() {
    while (!due_.empty() && due_.begin()->first <= context_.now()) {
        const store::JobId job = due_.extract(due_.begin()).value().second;
        withheld_.erase(job);
        if (scheduler_.has_batch(job.batch) && queue_.job(job).state == store::JobState::idle)
            scheduler_.set_waiting(job.batch, job.proc, job.proc + 1, true);
    }
}

std::string Backlog::wait_reason(store::JobId job) {
    std::string reason;
    if (const auto pause = withheld_.find(job); pause != withheld_.end()) {
        const std::string left = time_until(pause->second.until, context_.now());
        reason = pause->second.cooling ? "waiting " + left + " to be sure that its last attempt has stopped"
                                       : "pausing for " + left;
    } else {
        reason = scheduler_.wait_reason(job, context_.environment.wall());
    }
    // Only a ruling says that the job runs again; other reasons are those of a hold, or of a lost machine.
    const auto last = queue_.latest(job);
    const bool ruled = last && !last->outcomes.empty() && last->event == 0 && !last->reason.empty();
    return ruled ? last->reason + "; " + reason : reason;
}

}  // namespace grid::node
