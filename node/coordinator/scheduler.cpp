#include "node/coordinator/scheduler.hpp"

#include <cmath>

namespace grid::node {
namespace {

// A few milliseconds' worth, so that a batch of many shapes never delays a heartbeat.
constexpr std::size_t matches_per_plan = 5000;

// A machine that runs short jobs holds this much more work per core: far longer than a round trip.
constexpr double work_ahead_ms = 100;
constexpr std::int64_t max_jobs_ahead = 3;
constexpr std::uint32_t runs_to_judge_by = 8;

}  // namespace

void Scheduler::set_machine(Machine machine) {
    Slot& slot = slots_[machine.id];
    slot.machine = std::move(machine);
    machines_changed(slot);
}

void Scheduler::close_machine(NodeId node) {
    Slot& slot = slots_[node];
    if (!slot.machine) return;
    slot.machine.reset();
    machines_changed(slot);
}

void Scheduler::forget_matches() {
    for (auto& slot : slots_) machines_changed(slot.second);
}

void Scheduler::machines_changed(Slot& slot) {
    slot.version = ++version_;
    queue_.merge(unmatched_);
    changed_ = true;
}

void Scheduler::add_batch(job::BatchId id, const job::Description& description, NodeId home) {
    Batch& batch = batches_[id] = {.runs = description.runs};
    for (const job::Attributes& attributes : description.shapes) {
        const auto known = shapes_.try_emplace({attributes, home}).first;
        std::shared_ptr<Shape> shape = known->second.lock();
        if (!shape)
            known->second = shape =
                std::make_shared<Shape>(Shape{&known->first, Demand::from(attributes, home)});
        batch.shapes.push_back(std::move(shape));
    }
}

void Scheduler::remove_batch(job::BatchId id) {
    const auto batch = batches_.extract(id);
    if (batch.empty()) return;
    for (const auto& shape : batch.mapped().shapes) {
        shape->waiting.erase(id);
        shape->aside.erase(id);
        requeue(*shape);
        if (shape.use_count() == 1) shapes_.erase(shapes_.find(*shape->key));
    }
}

void Scheduler::set_waiting(job::BatchId id, job::Proc first, job::Proc end, bool waiting) {
    Batch& batch = batches_.at(id);
    for (auto run = std::ranges::upper_bound(batch.runs, first, {}, &job::Run::end); first < end; ++run) {
        Shape& shape = *batch.shapes[run->shape];
        auto& list = batch.why_aside.empty() ? shape.waiting : shape.aside;
        Ranges& jobs = list[id];
        const job::Proc stop = std::min(end, run->end);
        waiting ? jobs.add(first, stop) : jobs.erase(first, stop);
        if (jobs.empty()) list.erase(id);
        requeue(shape);
        first = stop;
    }
    changed_ = true;
}

void Scheduler::set_aside(job::BatchId id, std::string reason) {
    Batch& batch = batches_.at(id);
    const bool aside = !reason.empty();
    const bool was_aside = !std::exchange(batch.why_aside, std::move(reason)).empty();
    if (aside == was_aside) return;
    for (const auto& shape : batch.shapes) {
        (aside ? shape->aside : shape->waiting).insert((aside ? shape->waiting : shape->aside).extract(id));
        requeue(*shape);
    }
    changed_ = true;
}

void Scheduler::requeue(Shape& shape) {
    if (shape.turn) {
        queue_.erase(*shape.turn);
        unmatched_.erase(*shape.turn);
        shape.turn.reset();
    }
    if (shape.waiting.empty()) return;
    const auto& [batch, jobs] = *shape.waiting.begin();
    shape.turn = {-shape.demand.priority, {batch, jobs.front()}};
    queue_[*shape.turn] = &shape;
}

void Scheduler::take(NodeId node, const job::Resources& resources) {
    Slot& slot = slots_[node];
    slot.used = slot.used + resources;
    changed_ = true;
}

job::Resources Scheduler::used(NodeId node) const {
    const auto slot = slots_.find(node);
    return slot == slots_.end() ? job::Resources{} : slot->second.used;
}

void Scheduler::observe_run(job::BatchId id, Millis run_time) {
    Batch& batch = batches_.at(id);
    batch.runs_seen = std::min(batch.runs_seen + 1, runs_to_judge_by);
    batch.mean_run_ms += (static_cast<double>(run_time.count()) - batch.mean_run_ms) / batch.runs_seen;
}

std::size_t Scheduler::rematch(Shape& shape, Millis wall) {
    if (shape.version == version_) return 0;
    std::erase_if(shape.fits, [&](const Fit& fit) { return fit.slot->version > shape.version; });
    std::size_t matches = 0;
    for (auto& [node, slot] : slots_) {
        if (slot.version <= shape.version || !slot.machine) continue;
        ++matches;
        if (const auto found = match(shape.demand, *slot.machine, wall))
            shape.fits.push_back({&slot, *found});
    }
    shape.version = version_;
    shape.mismatch.clear();
    return matches;
}

const Scheduler::Fit* Scheduler::best_fit(const Shape& shape, std::int64_t depth) {
    const auto cost = [](const Fit& fit) {
        const Slot& slot = *fit.slot;
        const double load =
            static_cast<double>(slot.used.cpus) / static_cast<double>(slot.machine->total.cpus);
        return std::tuple{-fit.match.rank, load, slot.last_choice};
    };
    const Fit* best = nullptr;
    for (const Fit& fit : shape.fits) {
        if (!(fit.slot->used + fit.match.needs).fits_in(fit.slot->machine->total * depth)) continue;
        if (best == nullptr || cost(fit) < cost(*best)) best = &fit;
    }
    return best;
}

bool Scheduler::any_core_free() const {
    return std::ranges::any_of(slots_, [](const auto& entry) {
        return entry.second.machine && entry.second.used.cpus < entry.second.machine->total.cpus;
    });
}

std::vector<Scheduler::Choice> Scheduler::plan(std::size_t limit, Millis wall) {
    std::vector<Choice> choices;
    if (!changed_) return choices;
    std::size_t matches = 0;
    bool passed_over = false;
    for (auto next = queue_.begin(); next != queue_.end();) {
        if (choices.size() >= limit || matches >= matches_per_plan) return choices;
        const Turn turn = next->first;
        Shape& shape = *next->second;
        matches += rematch(shape, wall);
        if (shape.fits.empty()) {
            unmatched_.insert(queue_.extract(next++));
            continue;
        }
        const Fit* fit = best_fit(shape, 1);
        // Work held ahead would keep a machine full for ever, so there is none while an earlier job waits.
        const Batch& batch = batches_.at(turn.second.batch);
        const bool ahead = fit == nullptr && !passed_over && batch.runs_seen == runs_to_judge_by;
        if (ahead) {
            const auto jobs = static_cast<std::int64_t>(work_ahead_ms / std::max(batch.mean_run_ms, 1.0));
            fit = best_fit(shape, 1 + std::min(jobs, max_jobs_ahead));
        }
        if (fit != nullptr) {
            choices.push_back(place(shape, *fit, ahead));
        } else if (!std::exchange(passed_over, true) && !any_core_free()) {
            break;
        }
        next = queue_.upper_bound(turn);
    }
    changed_ = false;
    return choices;
}

Scheduler::Choice Scheduler::place(Shape& shape, const Fit& fit, bool ahead) {
    const job::JobId job = shape.turn->second;
    const NodeId node = fit.slot->machine->id;
    set_waiting(job.batch, job.proc, job.proc + 1, false);
    take(node, fit.match.needs);
    fit.slot->last_choice = ++choices_;
    return {job, node, fit.match.needs, ahead};
}

Scheduler::Shape& Scheduler::shape_of(job::JobId job, Millis wall) {
    const Batch& batch = batches_.at(job.batch);
    Shape& shape = *batch.shapes[std::ranges::upper_bound(batch.runs, job.proc, {}, &job::Run::end)->shape];
    rematch(shape, wall);
    if (shape.fits.empty() && shape.mismatch.empty()) {
        std::vector<const Machine*> machines;
        for (const auto& slot : slots_) {
            if (slot.second.machine) machines.push_back(&*slot.second.machine);
        }
        shape.mismatch = explain_mismatch(shape.demand, machines, wall);
    }
    return shape;
}

std::string Scheduler::wait_reason(job::JobId job, Millis wall) {
    if (const std::string& reason = batches_.at(job.batch).why_aside; !reason.empty()) return reason;
    const Shape& shape = shape_of(job, wall);
    if (shape.fits.empty()) return shape.mismatch;
    if (shape.fits.size() == 1)
        return fmt::format("waiting for room on {}", shape.fits.front().slot->machine->name);
    return fmt::format("waiting for room on one of {} machines", shape.fits.size());
}

std::string Scheduler::mismatch(job::BatchId id, Millis wall) {
    return has_batch(id) ? shape_of({id, 0}, wall).mismatch : "";
}

}  // namespace grid::node
