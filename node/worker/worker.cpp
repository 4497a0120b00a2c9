#include "node/worker/worker.hpp"

#include "node/worker/endings.hpp"

namespace grid::node {
namespace {

using store::AttemptId;
using store::HoldCode;

constexpr Millis fetch_retry = 1s;
// Work held ahead that has waited this long would be better off on another machine.
constexpr Millis longest_wait_ahead = 1s;
constexpr Millis log_check_period = 25ms;
constexpr std::size_t remembered_drops = 4096;
constexpr std::size_t max_result_files = 1'000'000;
constexpr std::size_t max_reason_bytes = 1000;

struct Collected {
    store::NewFiles files;
    Findings findings;
};

bool has_result(const launcher::Exit& exit) {
    return !exit.killed && !exit.disk_full && exit.failure.empty();
}

Error inputs_lost(const Error& cause) {
    return {"its inputs were lost: " + cause.message, "submit it again", cause.code};
}

}  // namespace

Worker::Worker(Context& context, BlobCache& cache, Transfer& transfer, Keeper& keeper)
    : context_(context),
      sandboxes_(context.environment.sandboxes()),
      cache_(cache),
      transfer_(transfer),
      keeper_(keeper) {
    for (auto& [name, exit] : sandboxes_.inherited()) {
        const auto id = attempt_named(name);
        if (!id) continue;
        if (!exit) uncounted_.insert(*id);
        unclaimed_[*id] = std::move(exit);
    }
    context.calls.listen<Orders>([this](NodeId, Orders orders) { on_orders(std::move(orders)); });
    context.calls.serve<ReadLog>(
        [this](NodeId, const ReadLog& request, const Then<ReadLog::Reply>& then) {
            read_log(request, context_.now() + request.park, then);
        },
        gossip::Lane::bulk);
}

void Worker::on_orders(Orders orders) {
    for (const AttemptId id : orders.over) drop(id);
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

    if (auto found = unclaimed_.extract(id)) {
        task->adopted = true;
        task->exit = std::move(found.mapped());
        task->started = !task->exit || task->exit->failure.empty();
        if (uncounted_.erase(id) != 0) used_ = used_ + task->assignment.resources;
    } else if (task->assignment.started) {
        return give_back(task, "was restarted");
    }
    if (leaving_) return give_back(task, "was stopped");
    if (task->needs_confirming() && !sandboxes_.can_freeze())
        return refuse_to_fence(task, "it still has jobs that release 0.1.0 started");
    task->exit && !has_result(*task->exit) ? on_exit(task) : fetch(task);
}

void Worker::fetch(const TaskPtr& task) {
    const auto failed = [this, task](const Error& error) { on_fetch_failure(task, error); };
    transfer_.open(task->assignment.inputs, or_fail(failed, [this, task, failed](const ManifestPtr& sent) {
                       const auto setup = std::make_shared<Setup>(plan_setup(
                           task->assignment, *sent, own_name(),
                           [this](const std::string& path) { return sandboxes_.has_program(path); }));
                       const auto needed = task->adopted ? std::vector<store::Blob>{} : setup->inputs.blobs();
                       transfer_.fetch(needed, task->assignment.inputs.holders,
                                       or_fail(failed, [this, task, setup, sent](store::Blobs blobs) {
                                           setup->blobs = std::move(blobs);
                                           on_fetched(task, setup);
                                       }));
                   }));
}

void Worker::on_fetched(const TaskPtr& task, std::shared_ptr<const Setup> setup) {
    if (task->stage != Stage::fetching) return;
    task->setup = std::move(setup);
    if (!task->adopted) return prepare(task);
    task->stage = Stage::running;
    if (task->exit) on_exit(task);
}

// An adopted job has its inputs already. Their list only tells them from its outputs.
void Worker::on_fetch_failure(const TaskPtr& task, const Error& error) {
    if (task->stage != Stage::fetching) return;
    if (error.code == files_lost && task->adopted)
        return on_fetched(task, std::make_shared<Setup>(plan_without_inputs(task->assignment)));
    if (error.code == files_lost) return fail(task, inputs_lost(error), HoldCode::input);
    const bool disk_may_recover = error.code == "system" && task->has_processes();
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

void Worker::start_what_fits() {
    if (!uncounted_.empty()) return;
    for (auto next = queued_.begin(); next != queued_.end();) {
        const TaskPtr task = *next;
        if (task->stage == Stage::queued && !task->may_run(context_.now())) {
            ++next;
            continue;
        }
        if (task->stage == Stage::queued) {
            // An empty machine starts anything: its free disk may have shrunk since the job was matched.
            const job::Resources with_it = used_ + task->assignment.resources;
            if (used_.cpus > 0 && !with_it.fits_in(capacity_)) return;
            used_ = with_it;
            task->stage = Stage::running;
            sandboxes_.start(*task->setup,
                             task->fence ? std::optional(task->fence->run_until) : std::nullopt);
        }
        next = queued_.erase(next);
    }
}

void Worker::on_launcher(const launcher::Event& event) {
    const auto id = attempt_named(std::visit([](const auto& any) { return any.name; }, event));
    const auto* exited = std::get_if<launcher::Exited>(&event);
    if (!id) return;
    if (std::holds_alternative<launcher::Frozen>(event))
        return context_.log(
            fmt::format("job {} is frozen: its lease was not confirmed in time", id->job.text()));
    if (const auto* thawed = std::get_if<launcher::Thawed>(&event)) {
        return context_.log(
            fmt::format("job {} is thawed after {}", id->job.text(), format_duration(thawed->frozen_for)));
    }
    if (exited != nullptr) uncounted_.erase(*id);
    if (unclaimed_.contains(*id)) {
        if (exited != nullptr) unclaimed_[*id] = exited->exit;
        return;
    }
    const auto found = tasks_.find(*id);
    if (found == tasks_.end() || found->second->exit) return;
    const TaskPtr task = found->second;
    if (exited == nullptr) {
        task->started = true;
        return unsent_.started.push_back(*id);
    }
    task->exit = exited->exit;
    used_ = used_ - task->assignment.resources;
    if (task->stage == Stage::running || (task->stage == Stage::fetching && !has_result(*task->exit)))
        on_exit(task);
    start_what_fits();
}

void Worker::on_exit(const TaskPtr& task) {
    const launcher::Exit& exit = *task->exit;
    if (task->over || task->ending) return stop(task);
    if (exit.disk_full) return on_full_disk(task, std::nullopt);
    if (exit.killed || (task->adopted && exit.machine_fault)) return give_back(task, "was restarted");
    if (exit.failure.empty()) return collect(task);
    fail(task, {exit.failure, "", exit.machine_fault ? "system" : "invalid"}, HoldCode::cannot_start);
}

void Worker::collect(const TaskPtr& task) {
    task->stage = Stage::collecting;
    const auto work = [&sandboxes = sandboxes_, &files = context_.environment.blob_files(),
                       setup = task->setup] {
        store::ManifestWriter writer(files, max_result_files);
        Findings findings = sandboxes.collect(*setup, writer);
        return Collected{writer.finish(), std::move(findings)};
    };
    const auto failed = [this, task](const Error& error) {
        task->stage = Stage::ended;
        if (task->over) return stop(task);
        error.code == "system" ? on_full_disk(task, error) : fail(task, error, HoldCode::output);
    };
    in_background(context_.environment, Threads::files, work,
                  or_fail(failed, [this, task, failed](Collected collected) {
                      if (task->over) return failed(Error{});
                      auto secured = [this, task, blobs = cache_.adopt(collected.files.blobs),
                                      findings = std::move(collected.findings),
                                      bytes = collected.files.bytes](store::FileSet set) {
                          task->stage = Stage::ended;
                          task->over ? stop(task)
                                     : end(task, ending_of(*task->exit, findings, std::move(set), bytes));
                      };
                      keeper_.secure(task->assignment.id, std::move(collected.files.set),
                                     task->assignment.home, or_fail(failed, std::move(secured)));
                  }));
}

// If the job ran well and only `collecting` failed, the disk may not be the cause.
void Worker::on_full_disk(const TaskPtr& task, const std::optional<Error>& collecting) {
    task->stage = Stage::collecting;
    const auto work = [&sandboxes = sandboxes_, id = task->assignment.id] {
        return sandboxes.measure(name_of(id));
    };
    in_background(context_.environment, Threads::files, work, [this, task, collecting](Result<DiskUse> use) {
        task->stage = Stage::ended;
        if (task->over) return stop(task);
        const DiskUse disk = use ? *use : DiskUse{};
        if (collecting && disk.available >= disk.folder + store::disk_reserve(disk.capacity))
            return fail(task, *collecting, HoldCode::output);
        end(task, ending_for_full_disk(own_name(), task->assignment.ordinal, disk));
    });
}

void Worker::end(const TaskPtr& task, Ending ending) {
    if (ending.machine_fault)
        context_.log(fmt::format("cannot run job {}: {}", task->assignment.id.job.text(), ending.reason));
    ending.id = task->assignment.id;
    ending.started = task->started;
    ending.returned =
        !task->started && !task->assignment.started && (task->stage != Stage::running || task->exit);
    task->ending = ending;
    if (!task->fence) unsent_.ended.push_back(std::move(ending));
    stop(task);
}

void Worker::fail(const TaskPtr& task, const Error& error, HoldCode code) {
    const std::string text =
        (error.cure.empty() ? error.message : error.message + "; " + error.cure).substr(0, max_reason_bytes);
    if (error.code != "system") return end(task, {.hold = store::Reason{text, code}});
    end(task, {.reason = text, .machine_fault = true});
}

void Worker::give_back(const TaskPtr& task, std::string reason) {
    end(task, {.reason = own_name() + " " + std::move(reason)});
}

void Worker::drop(AttemptId id) {
    if (dropped_.insert(id).second) dropped_order_.push_back(id);
    if (dropped_order_.size() > remembered_drops) {
        dropped_.erase(dropped_order_.front());
        dropped_order_.pop_front();
    }
    if (auto found = unclaimed_.extract(id)) {
        tasks_[id] = std::make_shared<Task>(
            Task{.assignment = {id}, .adopted = true, .exit = std::move(found.mapped())});
    }
    const auto found = tasks_.find(id);
    if (found == tasks_.end() || found->second->over) return;
    found->second->over = true;
    stop(TaskPtr(found->second));
}

// Brings a task that will go no further towards its end. What is under way calls this again when it is done.
void Worker::stop(const TaskPtr& task) {
    if (task->stage == Stage::preparing || task->stage == Stage::collecting) return;
    if (task->has_processes()) {
        task->stage = Stage::running;
        return sandboxes_.kill(name_of(task->assignment.id));
    }
    task->stage = Stage::ended;
    if (task->over) {
        tasks_.erase(task->assignment.id);
        sandboxes_.forget(name_of(task->assignment.id));
        return remove_folder(*task);
    }
    if (task->fence) unsent_.ended.push_back(*task->ending);
    // Until the log has the result, the folder stays: after a restart it can be collected again. One with no
    // result goes now, for the log itself may be waiting for the space.
    if (!task->ending->outcome && (task->ending->machine_fault || task->ending->hold)) remove_folder(*task);
}

void Worker::remove_folder(Task& task) {
    if (std::exchange(task.folder_removed, true)) return;
    const auto work = [&sandboxes = sandboxes_, id = task.assignment.id] {
        sandboxes.remove(name_of(id));
        return Done{};
    };
    in_background(context_.environment, Threads::clean_up, work, [this](const Result<Done>& removed) {
        if (!removed) context_.log(removed.error().message);
    });
}

void Worker::on_new_epoch() {
    // A rival epoch ordered these. This one cannot tell them from its own future orders, so would never end
    // them.
    const std::uint32_t earlier = store::attempts_before(context_.view.roster().epoch.number);
    std::vector<store::AttemptId> ids;
    ids.reserve(tasks_.size() + unclaimed_.size());
    for (const auto& task : tasks_) ids.push_back(task.first);
    for (const auto& attempt : unclaimed_) ids.push_back(attempt.first);
    for (const store::AttemptId id : ids) {
        if (id.number > earlier) drop(id);
    }
    dropped_.clear();
    dropped_order_.clear();
}

void Worker::leave() {
    leaving_ = true;
    for (const auto& [id, task] : tasks_) {
        if (!task->exit && !task->ending && !task->over) give_back(task, "was stopped");
    }
}

bool Worker::settled() const {
    return std::ranges::all_of(tasks_, [](const auto& entry) { return entry.second->over; });
}

void Worker::tick() {
    for (const TaskPtr& task : queued_) {
        const bool overdue = task->assignment.ahead && context_.now() - task->queued_at > longest_wait_ahead;
        if (task->stage == Stage::queued && overdue) give_back(task, "had no room for it");
    }
    give_back_unconfirmable();
    start_what_fits();
}

void Worker::read_log(ReadLog request, Millis until, const Then<ReadLog::Reply>& then) {
    const auto found = tasks_.find(request.id);
    if (found == tasks_.end() || found->second->over) return then(ReadLog::Reply{});
    const bool exited = found->second->exit.has_value();
    const auto work = [&sandboxes = sandboxes_, request] {
        return sandboxes.read_log(name_of(request.id), request.errors, request.offset, log_page_bytes);
    };
    in_background(context_.environment, Threads::files, work,
                  [this, request, until, exited, then](Result<std::string> data) {
                      if (!data || (data->empty() && exited)) return then(ReadLog::Reply{});
                      if (!data->empty() || context_.now() >= until)
                          return then(ReadLog::Reply{std::move(*data)});
                      context_.timers.after(log_check_period,
                                            [this, request, until, then] { read_log(request, until, then); });
                  });
}

}  // namespace grid::node
