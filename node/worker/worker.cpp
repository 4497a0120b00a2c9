#include "node/worker/worker.hpp"

#include "node/parking.hpp"
#include "node/worker/endings.hpp"

namespace grid::node {
namespace {

using store::AttemptId;
using store::HoldCode;

constexpr Millis fetch_retry = 1s;
// Work held ahead that has waited this long would be better off on another machine.
constexpr Millis longest_wait_ahead = 1s;
constexpr std::size_t max_reason_bytes = 1000;

bool has_result(const launcher::Exit& exit) {
    return !exit.killed && !exit.disk_full && exit.failure.empty();
}

store::Reason inputs_lost(const Error& cause) {
    return {
        fmt::format("its inputs were lost: {}; submit it again", cause.message.substr(0, max_reason_bytes)),
        HoldCode::input};
}

}  // namespace

Worker::Worker(Context& context, BlobCache& cache, Transfer& transfer, Keeper& keeper, Health& health)
    : context_(context),
      sandboxes_(context.environment.sandboxes()),
      cache_(cache),
      transfer_(transfer),
      keeper_(keeper),
      health_(health),
      scripts_(context, health),
      unpacker_(context, transfer) {
    for (const std::string& name : scripts_.owed()) unsettled_[name] = std::nullopt;
    for (auto& [name, exit] : sandboxes_.inherited()) {
        const auto id = attempt_named(name);
        if (!id) continue;
        if (!exit) unsettled_.erase(name);
        if (unsettled_.contains(name)) unsettled_[name].swap(exit);  // it counts as running until then
        if (!exit) uncounted_.insert(*id);
        unclaimed_[*id] = std::move(exit);
    }
    serve_gangs();
    context.calls.listen<Orders>([this](NodeId, Orders orders) { on_orders(std::move(orders)); });
    context.calls.serve<ReadLog>(
        [this](NodeId from, const ReadLog& request, const Then<ReadLog::Reply>& then) {
            if (!may_see(from, request.id)) return then(ReadLog::Reply{});
            read_log(request, parked_until(context_.now(), request.park), then);
        },
        gossip::Lane::bulk);
    context.calls.serve<MeasureLog>(std::bind_front(&Worker::measure_log, this));
}

bool Worker::may_see(NodeId peer, AttemptId id) const {
    const std::string suffix = context_.view.roster().suffix_of(peer);
    return suffix.empty() || (tasks_.contains(id) && tasks_.at(id)->assignment.owner.ends_with(suffix));
}

void Worker::on_orders(Orders orders) {
    const std::set<AttemptId> stopped(orders.stopped.begin(), orders.stopped.end());
    const std::set<AttemptId> interrupted(orders.interrupted.begin(), orders.interrupted.end());
    if (orders.reminder && unclaimed_.contains(orders.reminder->id)) {
        orders.reminder->resources = {};  // it is not counted
        adopt(*(tasks_[orders.reminder->id] = std::make_shared<Task>(Task{*orders.reminder})));
    }
    for (const AttemptId id : orders.over) drop(id, stopped.contains(id), interrupted.contains(id));
    for (Assignment& assignment : orders.assigned) accept(std::move(assignment));
    if (orders.confirmed) on_confirmation(*orders.confirmed);
}

void Worker::accept(Assignment assignment) {
    const AttemptId id = assignment.id;
    if (dropped_.contains(id)) return;
    const auto [place, is_new] = tasks_.try_emplace(id);
    if (is_new) place->second = std::make_shared<Task>(Task{std::move(assignment)});
    const TaskPtr task = place->second;
    if (is_new && job::is_fenced(task->assignment.attributes)) task->fence = Fence{};
    if (task->needs_confirming()) {
        task->fence->ordered_at = context_.now();
        renew_now();
    }
    if (!is_new) return;

    if (unclaimed_.contains(id)) {
        adopt(*task);
        if (uncounted_.erase(id) != 0) used_ = used_ + task->assignment.resources;
    } else if (task->assignment.started) {
        return give_back(task, "was restarted");
    }
    if (leaving_) return give_back(task, "was stopped");
    if (!task->assignment.members.empty()) join_gang(task);
    if (task->ending) return;
    if (!task->adopted && presence_ && !presence_->reason.empty()) return evict_for_owner(task, "", false);
    if (task->needs_confirming() && !sandboxes_.can_freeze())
        return refuse_to_fence(task, "it still has jobs that release 0.1.0 started");
    task->exit && !has_result(*task->exit) ? on_exit(task) : fetch(task);
}

// Until the list of its inputs is at hand, its setup is only enough to stop it and to save its work.
void Worker::adopt(Task& task) {
    task.adopted = true;
    task.exit = std::move(unclaimed_.extract(task.assignment.id).mapped());
    task.started = !task.exit || task.exit->failure.empty();
    task.setup = std::make_shared<Setup>(plan_without_inputs(task.assignment, site_for(task.assignment)));
}

Site Worker::site_for(const Assignment& assignment) const {
    const store::PoolSettings& pool = context_.view.roster().settings;
    return {.node_name = own_name(),
            .is_home = assignment.home == context_.self,
            .trusts_home = context_.view.roster().trusts(assignment.home),
            .own_suffix = context_.view.roster().suffix_of(context_.self),
            .shared_folders = pool.shared_folders,
            .writable = health_.rules().writable,
            .shared_accounts = pool.shared_accounts,
            .has_job_scripts = health_.rules().has_job_scripts(),
            .keeps_checkpoints = context_.view.roster().format >= 4,
            .has_owner = presence_.has_value(),
            .why_unmovable = sandboxes_.why_unmovable(),
            .has_program = [this](const std::string& path) { return sandboxes_.has_program(path); },
            .attributes = &context_.view.advert(context_.self)->attributes};
}

void Worker::fetch(const TaskPtr& task) {
    const auto failed = [this, task](const Error& error) { on_fetch_failure(task, error); };
    transfer_.open(
        task->assignment.inputs, or_fail(failed, [this, task, failed](const ManifestPtr& sent) {
            const auto setup =
                std::make_shared<Setup>(plan_setup(task->assignment, *sent, site_for(task->assignment)));
            const auto needed = task->adopted ? std::vector<store::Blob>{} : setup->inputs.blobs();
            transfer_.fetch(needed, task->assignment.inputs.holders,
                            or_fail(failed,
                                    [this, task, setup, sent](store::Blobs blobs) {
                                        setup->blobs = std::move(blobs);
                                        fetch_checkpoint(task, setup, 0,
                                                         [=, this] { fetch_image(task, setup, sent); });
                                    }),
                            Transfer::Need::job);
        }));
}

void Worker::fetch_image(const TaskPtr& task, const std::shared_ptr<Setup>& setup, const ManifestPtr& sent) {
    if (setup->image_id.empty() || task->adopted || task->stage != Stage::fetching)
        return on_fetched(task, setup);
    unpacker_.obtain({setup->image_id, sent, setup->image_folder, task->assignment.inputs.holders},
                     [this, task, setup](Result<HeldImage> image) {
                         if (!image) return on_fetch_failure(task, image.error());
                         setup->image = *image;
                         setup->launch.surroundings.image = *setup->image;
                         on_fetched(task, setup);
                     });
}

void Worker::on_fetched(const TaskPtr& task, std::shared_ptr<Setup> setup) {
    if (task->stage != Stage::fetching) return;
    task->setup = std::move(setup);
    if (!task->adopted) return prepare(task);
    task->stage = Stage::running;
    if (task->exit) on_exit(task);
}

// An adopted job has its inputs already. Their list only tells them from its outputs.
void Worker::on_fetch_failure(const TaskPtr& task, const Error& error) {
    if (task->stage != Stage::fetching) return;
    if (error.code == files_lost && task->adopted) return on_fetched(task, task->setup);
    if (error.code == files_lost)
        return end(task, {.hold = inputs_lost(error), .lacking_inputs = task->assignment.inputs.holders});
    const bool disk_may_recover = is_machines_fault(error) && task->has_processes();
    if (error.code != "unavailable" && !disk_may_recover) return fail(task, error, HoldCode::input);
    // It is given back so that the next attempt learns of newer copies.
    context_.timers.after(fetch_retry, [this, task] {
        if (task->stage == Stage::fetching)
            task->adopted ? fetch(task) : give_back(task, "could not get the inputs");
    });
}

void Worker::prepare(const TaskPtr& task) {
    task->stage = Stage::preparing;
    const auto work = [&sandboxes = sandboxes_, setup = task->setup] {
        sandboxes.prepare(*setup);
        return Done{};
    };
    in_background(context_.environment, Threads::files, work, [this, task](const Result<Done>& prepared) {
        task->stage = Stage::queued;
        if (task->over || task->ending) return stop(task);
        if (!prepared) return fail(task, prepared.error(), HoldCode::input);
        task->queued_at = context_.now();
        queued_.push_back(task);
        start_what_fits();
    });
}

void Worker::on_launcher(const launcher::Event& event) {
    std::visit([this](const auto& held) { this->on(held); }, event);
}

Worker::TaskPtr Worker::running(const std::string& name) const {
    const auto found = tasks_.find(attempt_named(name).value_or(AttemptId{}));
    return found == tasks_.end() || found->second->exit ? nullptr : found->second;
}

void Worker::on(const launcher::Started& started) {
    const TaskPtr task = running(started.name);
    if (!task) return;
    task->started = true;
    if (task->setup && task->setup->launch.moving == launcher::Moving::arrives)
        task->setup->launch.moving = launcher::Moving::may_leave;
    if (task->member) {
        task->member->note.company = company_of(task->member->record.seats);
        tell_first(*task);
    }
    unsent_.started.push_back(task->assignment.id);
    if (!task->assignment.checkpoints.empty())
        unsent_.resumed.emplace_back(task->assignment.id, task->saving.resumption);
}

void Worker::on(const launcher::Frozen& frozen) {
    const TaskPtr task = running(frozen.name);
    if (!task) return;
    if (task->saving.step == Saving::Step::freezing) take_snapshot(task);
    if (!task->may_run(context_.now()))
        context_.log(fmt::format("job {} is frozen: its lease was not confirmed in time",
                                 task->assignment.id.job.text()));
}

void Worker::on(const launcher::Thawed& thawed) const {
    if (const TaskPtr task = running(thawed.name); task && task->fence)
        context_.log(fmt::format("job {} is thawed after {}", task->assignment.id.job.text(),
                                 format_duration(thawed.frozen_for)));
}

void Worker::on(const launcher::Measured& measured) {
    if (const TaskPtr task = running(measured.name))
        task->gauge = gauge_of(task->assignment.id, measured.usage);
}

void Worker::on_gpus(GpuSurvey survey) {
    gpus_ = std::move(survey);
    for (const auto& [id, task] : tasks_) {
        if (task->has_processes() && !task->assignment.cards.empty())
            task->meter.add(gpus_, task->assignment.cards, context_.now());
    }
    spare_owners_cards();
}

void Worker::on(const launcher::Exited& exited) {
    const TaskPtr task = running(exited.name);
    if (task && task->setup && task->setup->launch.moving == launcher::Moving::arrives &&
        !exited.exit.unmoved.empty() && !task->started)
        return start_afresh(task, exited);
    const bool goes_on =
        task && !task->adopted && !exited.exit.killed && is_checkpoint_exit(*task, exited.exit);
    goes_on ? save_and_go_on(task, exited) : on_last_exit(exited);
}

// A job keeps its room, and has not ended, until its epilog has run.
void Worker::on_last_exit(launcher::Exited exited) {
    if (scripts_.owes(exited.name)) {
        if (const TaskPtr task = running(exited.name)) task->in_epilog = true;
        return scripts_.epilog(exited.name, exited.exit, [this, exited] { on_last_exit(exited); });
    }
    if (const auto id = attempt_named(exited.name)) {
        uncounted_.erase(*id);
        if (unclaimed_.contains(*id)) unclaimed_[*id] = exited.exit;
    }
    const TaskPtr task = running(exited.name);
    if (!task) return;
    task->exit = with_earlier_runs(std::move(exited.exit), task->saving.before);
    task->started = task->started || task->exit->exceeded != launcher::Limit::none;  // its limit was tiny
    used_ = used_ - task->assignment.resources;
    if (task->stage == Stage::running || (task->stage == Stage::fetching && !has_result(*task->exit)))
        on_exit(task);
    start_what_fits();
}

void Worker::on_exit(const TaskPtr& task) {
    const launcher::Exit& exit = *task->exit;
    if (task->over || task->ending) return stop(task);
    if (exit.disk_full) return on_full_disk(task, std::nullopt);
    if (task->member && task->member->record.dismissed && !task->eviction && exit.failure.empty())
        return await_gang(task);
    if ((exit.killed && may_save(*task)) || is_checkpoint_exit(*task, exit)) {
        // An adopted job may have been evicted before the restart. It goes on as a new attempt.
        return save_at_end(task, [this, task] {
            task->over ? stop(task)
                       : end(task, task->eviction.value_or(Ending{.reason = own_name() + " was restarted"}));
        });
    }
    if (exit.exceeded == launcher::Limit::time && !exit.killed && is_carried(*task))
        return save_at_end(task, [this, task] { collect(task); });
    if (exit.killed || (task->adopted && exit.machine_fault)) return give_back(task, "was restarted");
    if (exit.failure.empty()) return collect(task);
    fail(task, {exit.failure, "", exit.machine_fault ? "system" : "invalid"}, HoldCode::cannot_start);
}

void Worker::end(const TaskPtr& task, Ending ending) {
    if (ending.machine_fault)
        context_.log(fmt::format("cannot run job {}: {}", task->assignment.id.job.text(), ending.reason));
    ending.id = task->assignment.id;
    ending.started = task->started;
    // The rest of a gang may have started, once this member was ready.
    const bool was_ready = task->member && task->member->record.seat.ports != 0;
    ending.returned = !task->started && !task->assignment.started && !was_ready &&
                      (task->stage != Stage::running || task->exit);
    task->ending = ending;
    task->ending_waits = task->fence || task->in_epilog || scripts_.owes(name_of(ending.id));
    if (!task->ending_waits) unsent_.ended.push_back(std::move(ending));
    stop(task);
}

void Worker::fail(const TaskPtr& task, const Error& error, HoldCode code) {
    const std::string text =
        (error.cure.empty() ? error.message : error.message + "; " + error.cure).substr(0, max_reason_bytes);
    if (!is_machines_fault(error))
        return end(task,
                   {.hold = store::Reason{text, error.code == unfit_here ? HoldCode::cannot_start : code}});
    end(task, {.reason = text, .machine_fault = true});
}

void Worker::give_back(const TaskPtr& task, std::string reason) {
    end(task, {.reason = own_name() + " " + std::move(reason)});
}

void Worker::on_new_epoch() {
    // A rival epoch ordered these. This one cannot tell them from its own future orders, so would never end
    // them.
    const std::uint32_t earlier = store::attempts_before(context_.view.roster().epoch.number);
    std::vector<store::AttemptId> ids;
    ids.reserve(tasks_.size() + unclaimed_.size());
    for (const auto& [id, task] : tasks_) {
        task->logs_wanted = false;
        ids.push_back(id);
    }
    for (const auto& attempt : unclaimed_) ids.push_back(attempt.first);
    for (const store::AttemptId id : ids) {
        if (id.number > earlier) drop(id, false);
    }
    dropped_.clear();
    dropped_order_.clear();
}

void Worker::leave() {
    leaving_ = true;
    for (const auto& [id, task] : tasks_) {
        evict(task, {.reason = own_name() + " was stopped"}, Parting::haste);
    }
}

bool Worker::settled() const {
    return scripts_.idle() && std::ranges::all_of(tasks_, [](const auto& entry) {
               return entry.second->over && !entry.second->logs_wanted;
           });
}

void Worker::tick() {
    settle_epilogs();
    for (const TaskPtr& task : queued_) {
        const bool overdue = task->assignment.ahead && context_.now() - task->queued_at > longest_wait_ahead;
        if (task->stage == Stage::queued && overdue) give_back(task, "had no room for it");
    }
    for (const auto& [id, task] : tasks_) {
        save_on_time(task);
        if (task->member && task->goes_on()) tend_gang(task);
    }
    give_back_unconfirmable();
    start_what_fits();
}

}  // namespace grid::node
