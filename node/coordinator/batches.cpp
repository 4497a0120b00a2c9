#include "node/coordinator/batches.hpp"

#include <set>

#include "job/program.hpp"
#include "job/reshaper.hpp"
#include "job/terms.hpp"

namespace grid::node {
namespace {

// Beyond this number of batches, it keeps only what fits in this much memory.
constexpr std::size_t least_kept = 64, most_kept_bytes = 32 * mib;
constexpr job::Proc amendments_checked = 500;

job::Attributes merged(job::Attributes changes, job::Attributes earlier) {
    changes.merge(earlier);
    return changes;
}

// Roughly, when decoded.
std::size_t memory_of(const job::Description& description) {
    std::size_t bytes =
        32 * kib + description.shapes.size() * kib + description.runs.size() * sizeof(job::Run);
    for (const auto& [name, source] : description.batch.shared) bytes += 16 * source.size();
    for (const job::Column& column : description.batch.columns) {
        bytes += 64 * kib;
        for (const Bytes& block : column.blocks) bytes += block.size();
    }
    return bytes;
}

using Range = std::pair<job::Proc, job::Proc>;

std::vector<Range> joined(std::vector<Range> ranges) {
    std::ranges::sort(ranges);
    std::vector<Range> all;
    for (const Range& next : ranges) {
        if (all.empty() || all.back().second < next.first) all.push_back(next);
        all.back().second = std::max(all.back().second, next.second);
    }
    return all;
}

// Those that are idle, held or active.
std::vector<Range> unfinished(const store::Queue& queue, store::JobRange jobs) {
    std::vector<Range> ranges;
    for (const store::Span& span : queue.spans(jobs.batch, jobs.first, jobs.end)) {
        if (span.state != store::JobState::removed) ranges.emplace_back(span.first, span.end);
    }
    for (const job::Proc proc : queue.active(jobs.batch, jobs.first, jobs.end))
        ranges.emplace_back(proc, proc + 1);
    return joined(std::move(ranges));
}

// Every job may have an amendment. These are the first ones, and then a sample that misses no wide one.
std::vector<store::Amendment> some_amendments(const store::Queue& queue, store::JobRange jobs) {
    auto found = queue.amendments(jobs.batch, jobs.first, jobs.end, amendments_checked);
    if (found.size() < amendments_checked) return found;
    const job::Proc stride = (jobs.end - found.back().end) / amendments_checked;
    for (job::Proc from = found.back().end; from < jobs.end; from = found.back().end + stride) {
        auto next = queue.amendments(jobs.batch, from, jobs.end, 1);
        if (next.empty()) break;
        found.push_back(std::move(next.front()));
    }
    return found;
}

// Changes pile up on earlier ones, and must be sound together.
void check_shapes(const store::Queue& queue, job::BatchId id, const std::vector<Range>& ranges,
                  const job::Attributes& changes, job::Reshaper& reshaper) {
    std::set<job::Attributes> sound;
    for (auto [next, end] : ranges) {
        for (store::Amendment& earlier : some_amendments(queue, {id, next, end})) {
            reshaper.shapes_of(std::exchange(next, earlier.end), earlier.first, changes);
            const auto [together, is_new] = sound.insert(merged(changes, std::move(earlier.attributes)));
            if (is_new) job::check_amendment(*together);
            reshaper.shapes_of(earlier.first, earlier.end, *together);
        }
        reshaper.shapes_of(next, end, changes);
    }
}

}  // namespace

Batches::Loaded::Loaded(const store::Queue& queue, job::BatchId id, const store::BatchRecord& record)
    : description(std::make_shared<job::Description>(queue.description(id, record.digest))),
      jobs(std::shared_ptr<const job::Batch>(description, &description->batch)),
      queue_(queue),
      id_(id),
      owner_(record.owner) {}

job::Attributes Batches::Loaded::attributes(job::Proc proc) {
    job::Attributes own = jobs.attributes(proc);
    for (auto& [name, text] : queue_.amended({id_, proc})) own[name] = std::move(text);
    return own;
}

classad::Ad Batches::Loaded::ad(job::BatchId id, job::Proc proc) {
    classad::Ad own = jobs.ad(id, proc);
    for (const auto& [name, expr] : job::to_ad(queue_.amended({id_, proc}))) own.set(name, expr);
    return own;
}

// Jobs that have ended are left out. A retry reports them as amended again.
std::vector<job::Shapes> Batches::Loaded::amended_shapes(job::Proc first, job::Proc end) {
    std::vector<job::Shapes> found;
    if (queue_.amendments(id_, first, end, 1).empty()) return found;
    job::Effort effort;
    job::Reshaper reshaper(*description, jobs, id_, owner_, effort);
    for (const auto& [from, to] : unfinished(queue_, {id_, first, end})) {
        for (const store::Amendment& each : queue_.amendments(id_, from, to))
            found.push_back(reshaper.shapes_of(each.first, each.end, each.attributes));
    }
    return found;
}

// The first job and the last stand for all.
void Batches::Loaded::check(job::Proc first, job::Proc end, const job::Attributes& changes) {
    for (const job::Proc proc : std::set{first, end - 1}) {
        classad::Ad sample = ad(id_, proc);
        for (const auto& [name, expr] : job::to_ad(changes)) sample.set(name, expr);
        job::arguments_of(sample);
        job::environment_of(sample);
    }
}

Batches::Loaded& Batches::get(job::BatchId id) {
    auto found = loaded_.find(id);
    if (found == loaded_.end()) {
        while (loaded_.size() >= least_kept && bytes_ > most_kept_bytes) {
            const auto oldest =
                std::ranges::min_element(loaded_, {}, [](const auto& each) { return each.second.last_use_; });
            drop(oldest->first);
        }
        found = loaded_.try_emplace(id, queue_, id, *queue_.batch(id)).first;
        bytes_ += memory_of(*found->second.description);
    }
    found->second.last_use_ = ++uses_;
    return found->second;
}

void Batches::drop(job::BatchId id) {
    if (const auto found = loaded_.extract(id)) bytes_ -= memory_of(*found.mapped().description);
}

void Batches::check(const store::Amend& request) {
    std::map<job::BatchId, std::vector<Range>> named;
    for (const job::Selector& selector : request.jobs) {
        const store::BatchRecord batch = queue_.batch_of(selector);
        check_owner(request.caller, selector.batch, batch);
        named[selector.batch].push_back(procs_of(selector, batch));
    }
    job::check_amendment(request.attributes);
    job::Attributes changes = request.attributes;
    std::erase_if(changes, [](const auto& attribute) { return job::is_term(attribute.first); });
    if (changes.empty()) return;

    job::Effort effort{.limited = true};
    for (const auto& [id, selected] : named) {
        const std::vector<Range> ranges = joined(selected);
        Loaded& batch = get(id);
        job::Reshaper reshaper(*batch.description, batch.jobs, id, batch.owner_, effort);
        check_shapes(queue_, id, ranges, changes, reshaper);
        batch.check(ranges.front().first, ranges.back().second, changes);
    }
}

}  // namespace grid::node
