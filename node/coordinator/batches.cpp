#include "node/coordinator/batches.hpp"

#include "job/program.hpp"
#include "job/terms.hpp"

namespace grid::node {
namespace {

constexpr std::size_t kept = 64;
constexpr std::size_t max_amendments_checked = 1000;

job::Attributes merged(job::Attributes changes, job::Attributes earlier) {
    changes.merge(earlier);
    return changes;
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

std::vector<job::Shapes> Batches::Loaded::amended_shapes(job::Proc first, job::Proc end) {
    std::vector<job::Shapes> found;
    for (const store::Amendment& each : queue_.amendments(id_, first, end))
        found.push_back(job::shapes_of(jobs, id_, owner_, each.first, each.end, each.attributes));
    return found;
}

// Changes pile up on earlier ones, and must be sound together.
void Batches::Loaded::check(job::Proc first, job::Proc end, const job::Attributes& changes) {
    job::check_shapes(jobs, id_, owner_, first, end, changes);
    for (const store::Amendment& earlier : queue_.amendments(id_, first, end, max_amendments_checked)) {
        const job::Attributes together = merged(changes, earlier.attributes);
        job::check_amendment(together);
        job::check_shapes(jobs, id_, owner_, earlier.first, earlier.end, together);
    }
    classad::Ad sample = ad(id_, first);
    for (const auto& [name, expr] : job::to_ad(changes)) sample.set(name, expr);
    job::arguments_of(sample);
    job::environment_of(sample);
}

Batches::Loaded& Batches::get(job::BatchId id) {
    auto found = loaded_.find(id);
    if (found == loaded_.end()) {
        if (loaded_.size() >= kept) {
            loaded_.erase(std::ranges::min_element(loaded_, {},
                                                   [](const auto& each) { return each.second.last_use_; }));
        }
        found = loaded_.try_emplace(id, queue_, id, *queue_.batch(id)).first;
    }
    found->second.last_use_ = ++uses_;
    return found->second;
}

void Batches::check(const store::Amend& request) {
    for (const job::Selector& selector : request.jobs)
        check_owner(request.caller, selector.batch, queue_.batch_of(selector));
    if (request.attributes.empty()) return;
    job::check_amendment(request.attributes);
    for (const job::Selector& selector : request.jobs) {
        const auto [first, end] = procs_of(selector, queue_.batch_of(selector));
        get(selector.batch).check(first, end, request.attributes);
    }
}

}  // namespace grid::node
