// What the Dispatcher sends to workers.
#include "base/codec.hpp"
#include "node/coordinator/dispatcher.hpp"
#include "store/pool/pool.hpp"

namespace grid::node {
namespace {

constexpr std::size_t orders_bytes = 1 * mib;

}  // namespace

Assignment Dispatcher::assignment_of(store::JobId job, const Active& active, Templates& templates) {
    if (!templates.contains(job.batch)) {
        const store::BatchRecord record = *queue_.batch(job.batch);
        templates[job.batch] = {record, queue_.inputs(job.batch), store::job_uid(state_, record.owner)};
    }
    const auto& [batch, inputs, uid] = templates.at(job.batch);
    return {
        .id = {job, active.number},
        .ordinal = queue_.latest(job)->ordinal,
        .started = active.started_at.has_value(),
        .ahead = active.ahead,
        .resources = active.placement.resources,
        .attributes = batches_.get(job.batch).attributes(job.proc),
        .inputs = inputs,
        .owner = batch.owner,
        .uid = uid,
        .home = batch.home,
        .submitted_at = batch.submitted_at,
        .limited = context_.view.roster().format >= 3,
        .time_limit = scheduler_.time_limit(job),
        .cards = active.placement.cards,
        .resumes = worker(active.placement.node).resumes,
        .checkpoints = batch.has_checkpoints ? queue_.checkpoints(job) : std::vector<store::Checkpoint>{}};
}

void Dispatcher::send_orders() {
    Templates templates;
    for (auto& [node, unsent] : std::exchange(unsent_, {})) {
        Orders orders{.over = std::move(unsent.over),
                      .confirmed = std::move(unsent.confirmed),
                      .stopped = std::move(unsent.stopped),
                      .interrupted = std::move(unsent.interrupted)};
        std::size_t bytes = 0;
        for (const store::JobId job : unsent.assigned) {
            const auto active = active_.find(job);
            if (active == active_.end() || active->second.ending || !worker(node).jobs.contains(job))
                continue;
            bytes +=
                encode(orders.assigned.emplace_back(assignment_of(job, active->second, templates))).size();
            if (bytes < orders_bytes) continue;
            context_.calls.tell(node, std::exchange(orders, {}));
            bytes = 0;
        }
        if (!orders.assigned.empty() || !orders.over.empty() || orders.confirmed)
            context_.calls.tell(node, orders);
    }
}

}  // namespace grid::node
