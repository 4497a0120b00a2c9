#include "node/coordinator/patrol.hpp"

namespace grid::node {
namespace {

constexpr Millis round_period = 1s;
// Together these take at most about a tenth of the coordinator's time, and little of an entry.
constexpr Millis slice_period = 100ms, longest_slice = 10ms;
constexpr int steps_per_slice = 500, steps_per_turn = 25;
constexpr std::size_t findings_per_slice = 50;

void add(std::vector<Patrol::Finding>& findings, Patrol::Finding finding) {
    const auto key = [](const Patrol::Finding& each) {
        const auto& [verb, reason] = each.intervention;
        return std::tie(each.jobs.batch, verb, reason.text, reason.subcode);
    };
    if (!findings.empty() && key(findings.back()) == key(finding) &&
        findings.back().jobs.end == finding.jobs.first) {
        findings.back().jobs.end = finding.jobs.end;
    } else {
        findings.push_back(std::move(finding));
    }
}

}  // namespace

void Patrol::notice(const store::JobRange& jobs) {
    const auto has_policy = [](const job::Batch& batch) { return mentions(batch, periodic_attributes); };
    const auto amended_to_one = [&](store::Proc first, store::Proc end) {
        return std::ranges::any_of(
            queue_.amendments(jobs.batch, first, end),
            [&](const store::Amendment& each) { return has_policy({.shared = each.attributes}); });
    };
    // Jobs that have ended do not count; a retry has them noticed anew.
    const auto some_amended_to_one = [&] {
        if (queue_.amendments(jobs.batch, jobs.first, jobs.end, 1).empty()) return false;
        for (const store::Span& span : queue_.spans(jobs.batch, jobs.first, jobs.end)) {
            if (span.state != store::JobState::removed && amended_to_one(span.first, span.end)) return true;
        }
        return std::ranges::any_of(queue_.active(jobs.batch, jobs.first, jobs.end),
                                   [&](store::Proc proc) { return amended_to_one(proc, proc + 1); });
    };
    if (!has_policy(batches_.get(jobs.batch).description->batch) && !some_amended_to_one()) return;
    for (const bool running : {false, true}) {
        if (watched_.emplace(jobs.batch, running).second)
            rounds_.emplace(context_.now(), Round{jobs.batch, running});
    }
}

std::vector<Patrol::Finding> Patrol::decide() {
    std::vector<Finding> findings;
    if (rounds_.empty() || context_.now() < next_slice_ || context_.view.roster().format < 3) return findings;
    const Millis began = context_.now();
    int steps = 0;
    const auto has_room = [&] {
        return steps < steps_per_slice && findings.size() < findings_per_slice &&
               context_.now() - began < longest_slice;
    };
    while (!rounds_.empty() && rounds_.begin()->first <= began && has_room()) {
        Round round = rounds_.extract(rounds_.begin()).mapped();
        const auto batch = queue_.batch(round.batch);
        if (!batch || batch->finished()) {
            // A batch that a retry revives is noticed anew.
            watched_.erase({round.batch, round.running});
            continue;
        }
        bool more = true;
        for (const int last = steps + steps_per_turn; more && steps < last && has_room(); ++steps)
            more = step(round, *batch, findings);
        if (!more) round.next = 0;
        rounds_.emplace(more ? began : began + round_period, round);
    }
    // One costly expression can overrun the slice.
    if (steps > 0)
        next_slice_ =
            began + std::max(slice_period, (context_.now() - began) * (slice_period / longest_slice));
    return findings;
}

bool Patrol::step(Round& round, const store::BatchRecord& batch, std::vector<Finding>& findings) {
    store::Job job;
    store::JobId id{round.batch};
    if (round.running) {
        const auto active = queue_.active(round.batch, round.next, batch.count, 1);
        if (active.empty()) return false;
        id.proc = active.front();
        job.state = store::JobState::active;
        round.next = id.proc + 1;
        if (is_ending_(id)) return true;
    } else {
        auto spans = queue_.spans(round.batch, round.next, batch.count, 1);
        if (spans.empty()) return false;
        job = {spans.front().state, std::move(spans.front())};
        id.proc = job.span->first;
        round.next = job.span->end;
        if (job.state == store::JobState::removed) return round.next < batch.count;
    }
    job.attempt = queue_.latest(id);

    const Millis wall = context_.environment.wall();
    classad::Ad ad = batches_.get(id.batch).ad(id.batch, id.proc);
    add_pool_attributes(ad, {batch, job, context_.view.roster(), wall, gauges_(id)});
    round.next = job.attempt ? id.proc + 1 : end_of_alike(id.batch, *job.span, ad);
    if (auto intervention =
            rule_periodically(ad, job, wall, static_cast<std::uint64_t>(wall.count()) + id.proc))
        add(findings, {{id.batch, id.proc, round.next}, std::move(*intervention)});
    return round.next < batch.count;
}

// The span's first job has never run, and `ad` is its own.
store::Proc Patrol::end_of_alike(store::BatchId id, const store::Span& span, const classad::Ad& ad) {
    std::vector<std::string> varying{"ProcId"};
    for (const job::Column& column : batches_.get(id).description->batch.columns)
        varying.push_back(column.name);
    if (span.end == span.first + 1 || periodic_policy_reads(ad, varying)) return span.first + 1;

    store::Proc end = span.end;
    queue_.each_latest(id, span.first, end, [&](store::Proc proc, const store::Attempt& /*attempt*/) {
        end = proc;
        return false;
    });
    for (const store::Amendment& amendment : queue_.amendments(id, span.first, end, 1))
        end = amendment.first > span.first ? amendment.first : amendment.end;
    return end;
}

}  // namespace grid::node
