#include "node/coordinator/listing.hpp"

namespace grid::node {
namespace {

using store::JobId;
using store::JobState;
using store::Proc;

constexpr std::size_t page_bytes = 2 * mib;
// Other users' records that one page may pass over.
constexpr std::size_t skips_per_page = 20'000;

// HTCondor's JobStatus.
enum class Status : std::uint8_t { idle = 1, running = 2, removed = 3, completed = 4, held = 5 };

Status status_of(const store::Job& job) {
    switch (job.state) {
        case JobState::held: return Status::held;
        case JobState::removed: return Status::removed;
        case JobState::completed: return Status::completed;
        case JobState::active:
            return job.attempt->phase == store::Phase::started ? Status::running : Status::idle;
        default: return Status::idle;
    }
}

job::Plain number(std::integral auto value) { return {static_cast<std::int64_t>(value)}; }
job::Plain date(Millis time) { return number(time / 1s); }
job::Plain seconds(Millis duration) { return {std::chrono::duration<double>(duration).count()}; }

void add_outcome(job::PlainAd& ad, const store::Attempt& attempt) {
    const store::Outcome& outcome = attempt.outcomes.front();
    ad["ExitBySignal"] = {outcome.signal != 0};
    ad[outcome.signal != 0 ? "ExitSignal" : "ExitCode"] =
        number(outcome.signal != 0 ? outcome.signal : outcome.exit_code);
    ad["RemoteWallClockTime"] = seconds(outcome.wall);
    ad["RemoteUserCpu"] = seconds(outcome.user_cpu);
    ad["RemoteSysCpu"] = seconds(outcome.system_cpu);
    ad["MemoryUsage"] = number((outcome.peak_memory_kb + kib - 1) / kib);
    if (std::string note = note_of(attempt); !note.empty()) ad["ResultNote"] = {std::move(note)};
}

class Page {
public:
    Page(const ListJobs& request, Context& context, const store::Queue& queue, Batches& batches,
         const WaitReason& wait_reason)
        : request_(request), context_(context), queue_(queue), batches_(batches), wait_reason_(wait_reason) {}

    api::JobPage fill() {
        // A cursor has the form of a job id: the next job or, in the history, the next event and job.
        const auto cursor = request_.after.empty() ? job::Selector{} : job::Selector::parse(request_.after);
        const JobId from{cursor.batch, cursor.proc.value_or(0)};
        if (!request_.jobs.empty()) {
            fill_named(from);
        } else if (request_.finished) {
            fill_history(request_.after.empty() ? JobId{UINT64_MAX, 0} : from);
        } else {
            fill_unfinished(from);
        }
        return std::move(page_);
    }

private:
    void fill_named(JobId from) {
        std::vector<job::Selector> selectors = request_.jobs;
        std::ranges::sort(selectors);
        for (const auto& selector : selectors) queue_.batch_of(selector);
        for (const auto& selector : selectors) {
            if (selector.batch < from.batch) continue;
            const store::BatchRecord batch = queue_.batch_of(selector);
            const auto [first, end] = procs_of(selector, batch);
            for (from = std::max(from, JobId{selector.batch, first}); from.proc < end; ++from.proc) {
                if (!add(from, batch, from)) return;
            }
        }
    }

    void fill_unfinished(JobId from) {
        queue_.each_unfinished(from.batch, [&](store::BatchId id, std::string_view owner) {
            const Proc first = id == from.batch ? from.proc : 0;
            if (!wanted(owner)) return may_skip({id, first});
            const store::BatchRecord batch = *queue_.batch(id);
            return std::ranges::all_of(unfinished(id, first, batch.count), [&](Proc proc) {
                return add({id, proc}, batch, {id, proc});
            });
        });
    }

    // The first ones from `first` on: all, or more than fit a page.
    std::vector<Proc> unfinished(store::BatchId id, Proc first, Proc end) const {
        constexpr std::size_t enough = api::max_page_jobs + 1;
        std::vector<Proc> procs = queue_.active(id, first, end, enough);
        const std::size_t limit = procs.size() + enough;
        while (first < end && procs.size() < limit) {
            const auto spans = queue_.spans(id, first, end, enough);
            for (const store::Span& span : spans) {
                if (span.state == JobState::removed) continue;
                for (Proc proc = span.first; proc < span.end && procs.size() < limit; ++proc)
                    procs.push_back(proc);
            }
            first = spans.size() < enough ? end : spans.back().end;
        }
        std::ranges::sort(procs);
        return procs;
    }

    void fill_history(JobId from) {
        queue_.each_in_history(from.batch, [&](store::EventNumber number, const store::HistoryEntry& entry) {
            const auto batch = wanted(entry.owner) ? queue_.batch(entry.batch) : std::nullopt;
            if (!batch) return may_skip({number, 0});  // another's, or half forgotten
            for (Proc shown = number == from.batch ? from.proc : 0; shown < entry.end - entry.first;
                 ++shown) {
                if (!add({entry.batch, entry.end - 1 - shown}, *batch, {number, shown})) return false;
            }
            return true;
        });
    }

    bool wanted(std::string_view owner) const { return request_.all_users || owner == request_.caller.name; }

    bool may_skip(JobId cursor) {
        if (++skips_ > skips_per_page) page_.next = cursor.text();
        return page_.next.empty();
    }

    // False if the page is full; the next one then begins at `cursor`.
    bool add(JobId id, const store::BatchRecord& batch, JobId cursor) {
        const std::size_t size = page_.jobs.size();
        if (size >= api::max_page_jobs || (request_.limit != 0 && size >= request_.limit) ||
            bytes_ >= page_bytes) {
            page_.next = cursor.text();
            return false;
        }
        bytes_ += encode(page_.jobs.emplace_back(ad_of(id, batch))).size();
        return true;
    }

    job::PlainAd ad_of(JobId id, const store::BatchRecord& batch) {
        job::PlainAd ad = job::to_plain(batches_.get(id.batch).jobs.ad(id.batch, id.proc));
        // What the pool says about a job cannot be preset by its submitter.
        for (const char* name : {"HoldReason", "HoldReasonCode", "HoldReasonSubCode", "ExitCode",
                                 "ExitSignal", "RemoteHost", "LastRemoteHost", "WaitReason", "ResultNote"}) {
            ad.erase(name);
        }
        if (!request_.caller.admin && request_.caller.name != batch.owner) {
            ad.erase("Env");
            ad.erase("Environment");
        }
        const store::Job job = queue_.job(id);
        ad["Owner"] = {batch.owner};
        ad["QDate"] = date(batch.submitted_at);
        ad["SubmitHost"] = {context_.view.roster().name_of(batch.home)};
        ad["JobStatus"] = number(static_cast<int>(status_of(job)));
        ad["NumJobStarts"] = number(job.attempt ? job.attempt->starts : 0);
        if (job.attempt) add_attempt(ad, job);
        if (job.span) add_span(ad, id, *job.span);
        if (job.state == JobState::completed && job.attempt->event > batch.delivered)
            add_delivery(ad, id, batch);
        return ad;
    }

    void add_delivery(job::PlainAd& ad, JobId id, const store::BatchRecord& batch) const {
        if (!batch.abandoned.empty()) {
            ad["ResultNote"] = {whereabouts(id.batch, batch)};
        } else if (batch.delivers && context_.view.liveness(batch.home) == gossip::Liveness::down) {
            ad.try_emplace("ResultNote",
                           fmt::format("its files wait for {} to return; `grid fetch {}` gets them now",
                                       context_.view.roster().name_of(batch.home), id.text()));
        }
    }

    void add_attempt(job::PlainAd& ad, const store::Job& job) const {
        const store::Attempt& attempt = *job.attempt;
        const std::string host = context_.view.roster().name_of(attempt.placements.front().node);
        if (attempt.phase == store::Phase::assigned) {
            ad["WaitReason"] = {"starting on " + host};
        } else if (attempt.phase != store::Phase::returned) {
            ad[attempt.active() ? "RemoteHost" : "LastRemoteHost"] = {host};
        }
        if (attempt.started_at != 0ms) ad["JobCurrentStartDate"] = date(attempt.started_at);
        if (attempt.phase != store::Phase::assigned) {
            ad["EnteredCurrentStatus"] = date(attempt.active() ? attempt.started_at : attempt.ended_at);
        }
        if (job.state == JobState::completed) ad["CompletionDate"] = date(attempt.ended_at);
        if (!attempt.outcomes.empty() && job.state != JobState::idle) add_outcome(ad, attempt);
    }

    void add_span(job::PlainAd& ad, JobId id, const store::Span& span) {
        ad["EnteredCurrentStatus"] = date(span.since);
        if (span.state == JobState::held) {
            ad["HoldReason"] = {span.reason.text};
            ad["HoldReasonCode"] = number(static_cast<int>(span.reason.code));
        } else if (span.state == JobState::removed) {
            ad["RemoveReason"] = {span.reason.text};
        } else {
            ad["WaitReason"] = {wait_reason_(id)};
        }
    }

    const ListJobs& request_;
    Context& context_;
    const store::Queue& queue_;
    Batches& batches_;
    const WaitReason& wait_reason_;
    api::JobPage page_;
    std::size_t bytes_ = 0;
    std::size_t skips_ = 0;
};

}  // namespace

std::string note_of(const store::Attempt& attempt) {
    const std::string& worker = attempt.outcomes.front().note;
    return worker + (worker.empty() || attempt.delivery_note.empty() ? "" : "; ") + attempt.delivery_note;
}

std::string whereabouts(store::BatchId id, const store::BatchRecord& batch) {
    if (batch.abandoned.empty()) return "";
    return fmt::format("the results of batch {0} wait in the pool, because {1}; `grid fetch {0}` gets them",
                       id, batch.abandoned);
}

api::JobPage list_jobs(const ListJobs& request, Context& context, const store::Queue& queue, Batches& batches,
                       const WaitReason& wait_reason) {
    return Page(request, context, queue, batches, wait_reason).fill();
}

}  // namespace grid::node
