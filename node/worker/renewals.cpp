// The Worker's side of leases: its reports, and how long its fenced jobs may run.

#include "node/worker/worker.hpp"

namespace grid::node {
namespace {

using store::AttemptId;

// With about 7 KiB for each, a report stays well inside one message.
constexpr std::size_t endings_per_report = 500;
// An answer to an older renewal is ignored, which can only freeze a job early.
constexpr std::size_t remembered_renewals = 1024;
constexpr std::uint32_t first_confirming_format = 2;

// The rest is for clocks that drift, and for the freezing itself.
Millis usable_part(Millis lease) { return lease * 9 / 10; }

}  // namespace

void Worker::end_turn() {
    const NodeId coordinator = context_.view.coordinator();
    if (coordinator == no_node) return;
    if (context_.now() >= next_renewal_) renew();
    if (unsent_.started.empty() && unsent_.ended.empty() && !unsent_.holding) return;
    // The rest go with a later renewal.
    unsent_.ended.resize(std::min(unsent_.ended.size(), endings_per_report));
    context_.calls.tell(coordinator, std::exchange(unsent_, {}));
}

void Worker::renew() {
    const Millis now = context_.now();
    next_renewal_ = now + renewal_period(context_.view.roster().settings.lease);
    unsent_ = {.holding = std::vector<AttemptId>{}, .sent_at = now};
    for (const auto& [id, task] : tasks_) {
        if (task->over) continue;
        if (task->needs_confirming() && seems_unheard(*task->fence)) {
            unsent_.unclaimed.push_back(id);
            continue;
        }
        unsent_.holding->push_back(id);
        if (task->needs_confirming()) unsent_.fenced.push_back(id);
        if (task->started && !task->adopted && !task->assignment.checkpoints.empty())
            unsent_.resumed.emplace_back(id, task->saving.resumption);
        if ((task->gauge || (presence_ && task->started)) && !task->exit) {
            Gauge& gauge = unsent_.gauges.emplace_back(task->gauge.value_or(Gauge{id}));
            add_freezing(gauge, *task);
            gauge.gpu = task->meter.use();
            gauge.gpu_idle_for = task->meter.idle_for();
        }
        if (task->can_report_ending()) {
            unsent_.ended.push_back(*task->ending);
        } else if (task->started) {
            unsent_.started.push_back(id);
        }
    }
    for (const auto& entry : unclaimed_) unsent_.unclaimed.push_back(entry.first);
    if (!unsent_.fenced.empty()) renewed_at_.push_back(now);
    if (renewed_at_.size() > remembered_renewals) renewed_at_.pop_front();
}

// If only the way back is cut, renewals would keep a frozen job here for ever. So they stop claiming it: the
// coordinator then either gets through with the assignment, or gives the job to another machine.
bool Worker::seems_unheard(const Fence& fence) const {
    return context_.now() >
           std::max(fence.ordered_at, fence.run_until) + context_.view.roster().settings.lease;
}

void Worker::on_confirmation(const Confirmation& confirmation) {
    // Another run's clock may have read anything.
    if (!std::ranges::binary_search(renewed_at_, confirmation.sent_at)) return;
    const Millis run_until = confirmation.sent_at + usable_part(confirmation.lease);
    for (const AttemptId id : confirmation.attempts) {
        const auto found = tasks_.find(id);
        if (found == tasks_.end() || !found->second->needs_confirming()) continue;
        Task& task = *found->second;
        if (run_until <= task.fence->run_until) continue;
        task.fence->run_until = run_until;
        if (task.has_processes()) sandboxes_.extend(name_of(id), run_until);
    }
    start_what_fits();
}

void Worker::give_back_unconfirmable() {
    const NodeId coordinator = context_.view.coordinator();
    const Advert* advert = context_.view.advert(coordinator);
    if (advert == nullptr || advert->format >= first_confirming_format || !context_.view.alive(coordinator))
        return;
    const std::string version = advert->version;
    for (const auto& [id, task] : tasks_) {
        if (!task->needs_confirming() || task->may_run(context_.now())) continue;
        refuse_to_fence(task, fmt::format("the coordinator, {}, runs release {}; upgrade it",
                                          context_.view.roster().name_of(coordinator), version));
    }
}

void Worker::refuse_to_fence(const TaskPtr& task, const std::string& because) {
    end(task, {.reason = fmt::format("{} cannot run a job with {} while {}", own_name(), job::fence_attribute,
                                     because),
               .machine_fault = true});
}

}  // namespace grid::node
