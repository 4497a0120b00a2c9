// What the Worker does with an attempt that goes no further: it ends it, keeps its logs and clears it away.

#include "node/coordinator/requests.hpp"
#include "node/worker/worker.hpp"

namespace grid::node {
namespace {

using store::AttemptId;

constexpr Millis log_check_period = 25ms;
constexpr Millis proposal_retry = 1s;
constexpr std::size_t remembered_drops = 4096;
constexpr std::uint32_t first_format_with_kept_logs = 3;

store::NewFiles collect_logs(Sandboxes& sandboxes, store::BlobFiles& files, const std::string& name) {
    store::ManifestWriter writer(files, 2);
    sandboxes.collect_logs(name, writer);
    return writer.finish();
}

}  // namespace

void Worker::drop(AttemptId id, bool logs_wanted, bool job_goes_on) {
    if (dropped_.insert(id).second) dropped_order_.push_back(id);
    if (dropped_order_.size() > remembered_drops) {
        dropped_.erase(dropped_order_.front());
        dropped_order_.pop_front();
    }
    if (auto found = unclaimed_.extract(id)) {
        tasks_[id] = std::make_shared<Task>(
            Task{.assignment = {id}, .adopted = true, .exit = std::move(found.mapped())});
        tasks_[id]->assignment.rank = forget_seat(id);
    }
    const auto found = tasks_.find(id);
    if (found == tasks_.end() || found->second->over) return;
    const TaskPtr task = found->second;
    task->over = true;
    if (!task->ending && !(task->eviction && job_goes_on))
        task->parting = job_goes_on ? Parting::hold : Parting::removal;
    task->saving.wanted = job_goes_on && !task->ending && task->setup &&
                          (task->has_processes() || (task->adopted && task->stage == Stage::fetching));
    task->logs_wanted = logs_wanted && context_.view.roster().format >= first_format_with_kept_logs;
    stop(task);
}

// Brings a task that will go no further towards its end. What is under way calls this again when it is done.
void Worker::stop(const TaskPtr& task) {
    if (task->stage == Stage::preparing || task->stage == Stage::in_script ||
        task->stage == Stage::collecting)
        return;
    if (task->admitted) return withdraw(task);
    if (task->has_processes()) {
        task->stage = Stage::running;
        return kill(*task);
    }
    task->stage = Stage::ended;
    if (task->member) leave_gang(*task);
    if (task->chores > 0) return;
    if (task->over) {
        if (task->saving.wanted) return save_at_end(task, [this, task] { stop(task); });
        if (task->logs_wanted && task->may_have_logs()) return keep_logs(task);
        if (!task->assignment.members.empty()) forget_seat(task->assignment.id);
        tasks_.erase(task->assignment.id);
        sandboxes_.forget(name_of(task->assignment.id));
        return remove_folder(*task);
    }
    if (task->ending_waits) unsent_.ended.push_back(*task->ending);
    // Until the log has the result, the folder stays: after a restart it can be collected again. One with no
    // result goes now, for the log itself may be waiting for the space.
    if (!task->ending->outcome && (task->ending->machine_fault || task->ending->hold))
        task->may_have_logs() ? trim(task) : remove_folder(*task);
}

void Worker::trim(const TaskPtr& task) {
    if (std::exchange(task->trimmed, true)) return;
    ++task->chores;
    const auto work = [&sandboxes = sandboxes_, id = task->assignment.id] {
        sandboxes.trim(name_of(id));
        return Done{};
    };
    // Removing the rest will say what is wrong.
    in_background(context_.environment, Threads::clean_up, work,
                  [this, task](const Result<Done>& /*trimmed*/) { end_chore(task); });
}

// The launcher remembers the attempt until this is done, so a restart begins it again.
void Worker::keep_logs(const TaskPtr& task) {
    ++task->chores;
    const Then<Done> done = [this, task](const Result<Done>& kept) {
        if (!kept) {
            context_.log(fmt::format("cannot keep the logs of job {}: {}", task->assignment.id.job.text(),
                                     kept.error().message));
        }
        task->logs_wanted = false;
        end_chore(task);
    };
    const auto work = [&sandboxes = sandboxes_, &files = context_.environment.blob_files(),
                       name = name_of(task->assignment.id)] {
        try {
            return collect_logs(sandboxes, files, name);
        } catch (const Error&) {
            sandboxes.trim(name);  // for room
            return collect_logs(sandboxes, files, name);
        }
    };
    in_background(
        context_.environment, Threads::files, work, or_fail(done, [this, task, done](store::NewFiles logs) {
            trim(task);
            auto secured = [this, task, done, blobs = cache_.adopt(logs.blobs)](const store::FileSet& set) {
                propose_logs(task, set, done);
            };
            keeper_.secure(task->assignment.id, std::move(logs.set), task->assignment.home,
                           or_fail(done, std::move(secured)));
        }));
}

void Worker::propose_logs(const TaskPtr& task, const store::FileSet& logs, const Then<Done>& then) {
    if (!task->logs_wanted) return then(Done{});
    const auto answered = [this, task, logs, then](const Result<Propose::Reply>& reply) {
        if (reply) return then(Done{});
        if (reply.error().code != "unavailable" && reply.error().code != "busy") return then(reply.error());
        context_.timers.after(proposal_retry, [this, task, logs, then] { propose_logs(task, logs, then); });
    };
    context_.coordinator.ask(Propose{store::KeepLogs{task->assignment.id, logs, task->assignment.rank}},
                             answered);
}

void Worker::end_chore(const TaskPtr& task) {
    --task->chores;
    if (task->over) stop(task);
}

void Worker::remove_folder(Task& task) {
    if (std::exchange(task.folder_removed, true)) return;
    const bool ended_well = task.exit && task.exit->failure.empty() && !task.exit->killed &&
                            task.exit->signal == 0 && !task.adopted && !task.member;
    const auto work = [&sandboxes = sandboxes_, id = task.assignment.id, ended_well] {
        ended_well ? sandboxes.recycle(name_of(id)) : sandboxes.remove(name_of(id));
        return Done{};
    };
    in_background(context_.environment, Threads::clean_up, work, [this](const Result<Done>& removed) {
        if (!removed) context_.log(removed.error().message);
    });
}

void Worker::read_log(ReadLog request, Millis until, const Then<ReadLog::Reply>& then) {
    const auto found = tasks_.find(request.id);
    const Task* task = found == tasks_.end() ? nullptr : found->second.get();
    const bool has_it =
        request.stopped ? task != nullptr || unclaimed_.contains(request.id) : task != nullptr && !task->over;
    if (!has_it) return then(ReadLog::Reply{});
    const bool exited = !request.stopped && task->exit;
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

void Worker::measure_log(NodeId from, MeasureLog request, const Then<MeasureLog::Reply>& then) {
    if (!may_see(from, request.id)) return then(MeasureLog::Reply{});
    const auto work = [&sandboxes = sandboxes_, request] {
        return sandboxes.log_size(name_of(request.id), request.errors);
    };
    in_background(context_.environment, Threads::files, work, [then](Result<std::uint64_t> size) {
        then(size ? MeasureLog::Reply(*size) : std::nullopt);
    });
}

}  // namespace grid::node
