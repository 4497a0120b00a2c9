#include "node/worker/worker.hpp"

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
// With about 6 KiB for each, a report stays well inside one message.
constexpr std::size_t endings_per_report = 500;
constexpr std::size_t max_reason_bytes = 1000;

struct Collected {
    store::NewFiles files;
    Findings findings;
};

std::string some_of(const std::vector<std::string>& names) {
    const std::string first = printable(names.front().substr(0, 200));
    return names.size() == 1 ? first : fmt::format("{} and {} more", first, names.size() - 1);
}

Ending ending_of(const launcher::Exit& exit, const Findings& findings, store::FileSet files) {
    using std::chrono::duration_cast;
    store::Outcome outcome{.exit_code = exit.signal != 0 ? 0 : exit.code,
                           .signal = exit.signal,
                           .wall = exit.wall_time,
                           .user_cpu = duration_cast<Millis>(exit.user_time),
                           .system_cpu = duration_cast<Millis>(exit.system_time),
                           .peak_memory_kb = exit.peak_memory_bytes / kib,
                           .files = std::move(files)};
    Ending ending;
    std::vector<std::string> notes;
    if (!findings.missing.empty()) {
        const std::string missing = "it did not write its declared output " + some_of(findings.missing);
        // A job that failed has said enough; one that claims success needs its owner's eye.
        if (outcome.succeeded()) {
            ending.hold = {missing + "; correct transfer_output_files or the program, and submit again",
                           HoldCode::output};
        } else {
            notes.push_back(missing);
        }
    }
    if (!findings.skipped.empty()) {
        notes.push_back(fmt::format("not returned, being no plain file in the job's folder: {}",
                                    some_of(findings.skipped)));
    }
    outcome.note = join(notes, "; ");
    ending.outcome = std::move(outcome);
    return ending;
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
}

void Worker::accept(Assignment assignment) {
    const AttemptId id = assignment.id;
    if (tasks_.contains(id) || dropped_.contains(id)) return;
    const TaskPtr task = tasks_[id] = std::make_shared<Task>(Task{std::move(assignment)});
    if (auto found = unclaimed_.extract(id)) {
        task->adopted = true;
        task->exit = std::move(found.mapped());
        task->started = !task->exit || task->exit->failure.empty();
        if (uncounted_.erase(id) != 0) used_ = used_ + task->assignment.resources;
    } else if (task->assignment.started) {
        return end(task, {.reason = context_.view.roster().name_of(context_.self) + " was restarted"});
    }
    leaving_ ? give_back(task, "was stopped") : fetch(task);
}

void Worker::fetch(const TaskPtr& task) {
    const auto failed = [this, task](const Error& error) {
        if (task->stage != Stage::fetching) return;
        if (error.code != "unavailable") return fail(task, error, HoldCode::input);
        // It is given back so that the next attempt learns of newer copies.
        context_.timers.after(fetch_retry, [this, task] {
            if (task->stage == Stage::fetching)
                task->adopted ? fetch(task) : give_back(task, "could not get the inputs");
        });
    };
    transfer_.open(task->assignment.inputs, or_fail(failed, [this, task, failed](const ManifestPtr& sent) {
                       const auto setup = std::make_shared<Setup>(plan_setup(
                           task->assignment, *sent, context_.view.roster().name_of(context_.self),
                           [this](const std::string& path) { return sandboxes_.has_program(path); }));
                       const auto needed = task->adopted ? std::vector<store::Blob>{} : setup->inputs.blobs();
                       transfer_.fetch(needed, task->assignment.inputs.holders,
                                       or_fail(failed, [this, task, setup, sent](store::Blobs blobs) {
                                           if (task->stage != Stage::fetching) return;
                                           setup->blobs = std::move(blobs);
                                           task->setup = setup;
                                           if (!task->adopted) return prepare(task);
                                           task->stage = Stage::running;
                                           if (task->exit) on_exit(task);
                                       }));
                   }));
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
    for (; !queued_.empty(); queued_.pop_front()) {
        const TaskPtr& task = queued_.front();
        if (task->stage != Stage::queued) continue;
        // An empty machine starts anything: its free disk may have shrunk since the job was matched.
        const job::Resources with_it = used_ + task->assignment.resources;
        if (used_.cpus > 0 && !with_it.fits_in(capacity_)) return;
        used_ = with_it;
        task->stage = Stage::running;
        sandboxes_.start(*task->setup);
    }
}

void Worker::on_launcher(const launcher::Event& event) {
    const auto id = attempt_named(std::visit([](const auto& any) { return any.name; }, event));
    const auto* exited = std::get_if<launcher::Exited>(&event);
    if (!id) return;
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
    if (task->stage == Stage::running) on_exit(task);
    start_what_fits();
}

void Worker::on_exit(const TaskPtr& task) {
    const launcher::Exit& exit = *task->exit;
    if (task->over || task->ending) return stop(task);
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
        task->over ? stop(task) : fail(task, error, HoldCode::output);
    };
    in_background(context_.environment, Threads::files, work,
                  or_fail(failed, [this, task, failed](Collected collected) {
                      if (task->over) return failed(Error{});
                      auto secured = [this, task, blobs = cache_.adopt(collected.files.blobs),
                                      findings = std::move(collected.findings)](store::FileSet set) {
                          task->stage = Stage::ended;
                          task->over ? stop(task)
                                     : end(task, ending_of(*task->exit, findings, std::move(set)));
                      };
                      keeper_.secure(task->assignment.id, std::move(collected.files.set),
                                     task->assignment.home, or_fail(failed, std::move(secured)));
                  }));
}

void Worker::end(const TaskPtr& task, Ending ending) {
    ending.id = task->assignment.id;
    ending.started = task->started;
    ending.returned =
        !task->started && !task->assignment.started && (task->stage != Stage::running || task->exit);
    task->ending = ending;
    unsent_.ended.push_back(std::move(ending));
    stop(task);
}

void Worker::fail(const TaskPtr& task, const Error& error, HoldCode code) {
    const std::string text =
        (error.cure.empty() ? error.message : error.message + "; " + error.cure).substr(0, max_reason_bytes);
    if (error.code != "system") return end(task, {.hold = store::Reason{text, code}});
    context_.log(fmt::format("cannot run job {}: {}", task->assignment.id.job.text(), text));
    end(task, {.reason = text, .machine_fault = true});
}

void Worker::give_back(const TaskPtr& task, std::string reason) {
    end(task, {.reason = context_.view.roster().name_of(context_.self) + " " + std::move(reason)});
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
    if (!task->exit && (task->stage == Stage::running || task->adopted)) {
        task->stage = Stage::running;
        return sandboxes_.kill(name_of(task->assignment.id));
    }
    task->stage = Stage::ended;
    // Until the log has the result, the folder stays: after a restart it can be collected again.
    if (task->over) clean_up(task->assignment.id);
}

void Worker::clean_up(AttemptId id) {
    tasks_.erase(id);
    sandboxes_.forget(name_of(id));
    const auto work = [&sandboxes = sandboxes_, id] {
        sandboxes.remove(name_of(id));
        return Done{};
    };
    in_background(context_.environment, Threads::clean_up, work, [this](const Result<Done>& removed) {
        if (!removed) context_.log(removed.error().message);
    });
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
    start_what_fits();
}

void Worker::renew() {
    next_renewal_ = context_.now() + renewal_period(context_.view.roster().settings.lease);
    unsent_ = {.holding = std::vector<AttemptId>{}};
    for (const auto& [id, task] : tasks_) {
        if (task->over) continue;
        unsent_.holding->push_back(id);
        if (task->ending) {
            unsent_.ended.push_back(*task->ending);
        } else if (task->started) {
            unsent_.started.push_back(id);
        }
    }
    for (const auto& entry : unclaimed_) unsent_.unclaimed.push_back(entry.first);
}

void Worker::end_turn() {
    const NodeId coordinator = context_.view.coordinator();
    if (coordinator == no_node) return;
    if (context_.now() >= next_renewal_) renew();
    if (unsent_.started.empty() && unsent_.ended.empty() && !unsent_.holding) return;
    // The rest go with a later renewal.
    unsent_.ended.resize(std::min(unsent_.ended.size(), endings_per_report));
    context_.calls.tell(coordinator, std::exchange(unsent_, {}));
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
