// How a prepared attempt gets its room and its cards, passes its prolog, and is launched.

#include "node/worker/worker.hpp"

namespace grid::node {

void Worker::start_what_fits() {
    if (!uncounted_.empty() || !health_.checked() || !unsettled_.empty()) return;
    for (auto next = queued_.begin(); next != queued_.end();) {
        const TaskPtr task = *next;
        if (task->stage == Stage::queued && !may_start(*task)) {
            ++next;
            continue;
        }
        if (task->stage == Stage::queued && !turn_away(task)) {
            if (!task->admitted && !has_room(*task)) return;
            task->admitted ? launch(task) : admit(task);
        }
        next = queued_.erase(next);
    }
}

bool Worker::may_start(const Task& task) const {
    // Scripts know only the job, so an earlier attempt's epilog would undo this one's prolog.
    const store::AttemptId id = task.assignment.id;
    for (auto other = tasks_.lower_bound({id.job, 0}); health_.rules().has_job_scripts() && other->first < id;
         ++other) {
        if (other->second->admitted || other->second->has_processes()) return false;
    }
    const bool has_heard = task.assignment.resumes <= health_.resumes();
    return task.may_run(context_.now()) && (has_heard || context_.view.drained_for(context_.self).empty());
}

bool Worker::has_room(const Task& task) const {
    // An empty machine starts anything: its free disk may have shrunk since the job was matched.
    if (used_.cpus > 0 && !(used_ + task.assignment.resources).fits_in(capacity_)) return false;
    if (task.assignment.cards.empty()) return true;
    // A removed job's cards are given again while it dies.
    const std::set<std::string> taken = cards_in_use();
    return std::ranges::none_of(task.assignment.cards,
                                [&](const std::string& card) { return taken.contains(card); });
}

std::set<std::string> Worker::cards_in_use() const {
    std::set<std::string> cards;
    for (const auto& [id, task] : tasks_) {
        if (task->admitted || task->has_processes())
            cards.insert(task->assignment.cards.begin(), task->assignment.cards.end());
    }
    return cards;
}

// True if it may not start here after all.
bool Worker::turn_away(const TaskPtr& task) {
    if (const auto reasons = context_.view.drained_for(context_.self); !reasons.empty()) {
        // The coordinator may not have heard yet.
        end(task, {.reason = join(reasons, "; "), .machine_fault = !health_.reasons().empty()});
    } else if (presence_ && !presence_->reason.empty()) {
        evict_for_owner(task, "", false);
    } else if (const std::string why = why_not_free(gpus_, task->assignment.cards); !why.empty()) {
        end(task, {.reason = fmt::format("{} {}", own_name(), why), .machine_fault = true});
    }
    return task->ending.has_value();
}

void Worker::admit(const TaskPtr& task) {
    const Assignment& assignment = task->assignment;
    // A coordinator of an earlier format gives GPUs only by number.
    if (assignment.resources.gpus == 0 || !assignment.cards.empty())
        equip(task->setup->launch, gpus_, assignment.cards);
    if ((!sandboxes_.can_surround() && task->setup->launch.surroundings != launcher::Surroundings{}) ||
        (task->member && !sandboxes_.can_host_gangs()) ||
        (!task->setup->launch.surroundings.read_only.empty() && !sandboxes_.can_protect())) {
        return end(task,
                   {.reason = own_name() + " cannot give a job its image, folders, GPUs or gang while it has "
                                           "jobs that an earlier release started",
                    .machine_fault = true});
    }
    used_ = used_ + assignment.resources;
    task->admitted = true;
    if (!health_.rules().has_job_scripts()) return launch(task);

    task->stage = Stage::in_script;
    const auto variables = [this, task]() -> std::optional<Health::Variables> {
        if (task->over || task->ending || !context_.view.drained_for(context_.self).empty())
            return std::nullopt;
        Health::Variables all = script_variables(task->assignment, *task->setup);
        if (!task->assignment.cards.empty())
            all["SLURM_JOB_GPUS"] = all["CUDA_VISIBLE_DEVICES"] = host_indexes(gpus_, task->assignment.cards);
        all["GRID_OTHER_JOBS"] = std::to_string(
            std::ranges::count_if(tasks_, [](const auto& each) { return each.second->has_processes(); }));
        return all;
    };
    scripts_.prolog(name_of(assignment.id), variables,
                    [this, task](JobScripts::Passage passage) { after_prolog(task, passage); });
}

void Worker::after_prolog(const TaskPtr& task, JobScripts::Passage passage) {
    using enum JobScripts::Passage;
    task->stage = Stage::queued;
    if (task->over || task->ending) return stop(task);
    if (passage == failed)
        return end(task,
                   {.reason = join(health_.reasons(), "; "), .machine_fault = true, .prolog_failed = true});
    if (passage == skipped) {
        if (!turn_away(task)) give_back(task, "was drained");
    } else if (task->may_run(context_.now())) {
        launch(task);  // as in Slurm, even if its prolog has drained the machine
    } else {
        queued_.push_front(task);
    }
}

void Worker::launch(const TaskPtr& task) {
    if (task->member && task->member->record.seats.empty()) return take_seat(task);
    task->admitted = false;
    task->stage = Stage::running;
    const auto run_until = task->fence ? std::optional(task->fence->run_until) : std::nullopt;
    task->member ? sandboxes_.start(seated_setup(*task), run_until)
                 : sandboxes_.start(*task->setup, run_until);
}

// It was admitted, and will not be launched. It keeps its room until its epilog has run.
void Worker::withdraw(const TaskPtr& task) {
    const std::string name = name_of(task->assignment.id);
    task->stage = Stage::in_script;
    if (scripts_.owes(name)) {
        return scripts_.epilog(name, std::nullopt, [this, task] {
            withdraw(task);
            start_what_fits();
        });
    }
    task->admitted = false;
    used_ = used_ - task->assignment.resources;
    task->stage = Stage::ended;
    stop(task);
}

// Not in the constructor, because the machine's rules come later.
void Worker::settle_epilogs() {
    for (const auto& [name, exit] : std::exchange(unsettled_, {}))
        exit ? on(launcher::Exited{name, *exit}) : scripts_.epilog(name, std::nullopt, [] {});
}

}  // namespace grid::node
