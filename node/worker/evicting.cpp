// How the Worker makes way: for a desktop's owner, or because the node stops.

#include "node/worker/worker.hpp"

namespace grid::node {
namespace {

// With less, the owner's program might not even start on the card, and so never be seen.
constexpr std::uint64_t gpu_room_for_owner = 1 * gib;

}  // namespace

void Worker::on_owner(Presence presence) {
    const bool was_frozen = is_frozen(), is_first = !presence_;
    presence_ = std::move(presence);
    if (is_first || was_frozen != is_frozen()) {
        sandboxes_.freeze("", is_frozen());
        transfer_.set_paused(is_frozen());
        renew_now();
        if (is_frozen()) frozen_since_ = context_.now();
    }
    for (const auto& [id, task] : tasks_) {
        const bool runs = task->has_processes();
        if (runs && was_frozen && !is_frozen()) task->frozen_for += context_.now() - frozen_since_;
        if (runs ? !presence_->eviction.empty() : is_frozen())
            evict_for_owner(task, presence_->eviction, presence_->urgent);
    }
}

void Worker::add_freezing(Gauge& gauge, const Task& task) const {
    gauge.frozen = is_frozen();
    gauge.frozen_for = task.frozen_for + (is_frozen() ? context_.now() - frozen_since_ : 0ms);
}

void Worker::spare_owners_cards() {
    if (!presence_) return;
    for (const CardReading& reading : gpus_.cards) {
        const bool is_full = reading.job_bytes + gpu_room_for_owner > reading.card.memory_mb * mib;
        if (reading.card.holder.empty() && !(is_frozen() && is_full)) continue;
        for (const auto& [id, task] : tasks_) {
            if (task->has_processes() && std::ranges::count(task->assignment.cards, reading.card.uuid) > 0)
                evict_for_owner(task, "its owner needs the GPU", true);
        }
    }
}

bool Worker::may_save(const Task& task) const {
    return task.setup && task.setup->checkpointing.may_save(context_.view.roster().settings.carry_files);
}

void Worker::evict_for_owner(const TaskPtr& task, const std::string& because, bool urgent) {
    std::string reason = fmt::format("evicted from {}: {}", own_name(), because);
    if (!task->has_processes()) {
        reason = own_name() + " is in use";
    } else if (task->setup && !may_save(*task) && task->setup->launch.surroundings.working_folder.empty()) {
        reason +=
            ". It starts afresh; for its files to follow it, add this line: when_to_transfer_output = "
            "ON_EXIT_OR_EVICT";
    }
    evict(task, {.reason = std::move(reason), .for_owner = true},
          urgent ? Parting::haste : Parting::eviction);
}

// The ending starts the next attempt, so it waits for whatever the job may save.
void Worker::evict(const TaskPtr& task, Ending ending, Parting parting) {
    if (task->exit || task->in_epilog || task->over) return;
    if (task->ending || task->eviction) {
        if (parting != Parting::haste || std::exchange(task->parting, parting) == parting) return;
        if (task->has_processes()) kill(*task);
        return;
    }
    task->parting = parting;
    if (!task->has_processes() || !may_save(*task)) return end(task, std::move(ending));
    task->eviction = std::move(ending);
    kill(*task);
}

void Worker::kill(const Task& task) {
    const job::Checkpointing wishes = task.setup ? task.setup->checkpointing : job::Checkpointing{};
    launcher::Dismissal dismissal{wishes.eviction_signal, wishes.grace};
    if (task.parting == Parting::hold) dismissal.signal = wishes.hold_signal;
    if (task.parting == Parting::removal) dismissal.signal = wishes.removal_signal;
    if (task.parting == Parting::removal || task.parting == Parting::haste)
        dismissal.grace = std::min(dismissal.grace, job::short_grace);
    dismissal.save = task.parting != Parting::removal && wishes.process && task.setup->why_unmovable.empty();
    // It has nothing to save, and so need not be thawed.
    const bool is_plain = task.parting == Parting::removal && dismissal.signal == SIGTERM;
    sandboxes_.kill(name_of(task.assignment.id), is_plain ? std::nullopt : std::optional(dismissal));
}

}  // namespace grid::node
