// The Worker as a member of a gang: it takes a seat, starts and stops on the first member's cue, and hands in
// its files.

#include <fmt/format.h>

#include "node/gang/variables.hpp"
#include "node/worker/endings.hpp"
#include "node/worker/worker.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

// Notes go at once when there is news. These only make up for lost ones, and show that the member is there.
constexpr Millis note_period = 1s;
constexpr std::size_t max_missing_named = 1000;

std::string seat_key(store::AttemptId id) {
    return store::key(LocalKey::seat, id.job.batch, id.job.proc, id.number);
}

std::string_view short_name(std::string_view host) { return host.substr(0, host.find('.')); }

}  // namespace

void Worker::serve_gangs() {
    for (const std::string& key : store::keys_of(context_.database, store::key(LocalKey::seat))) {
        const store::JobId job{store::key_number(key, 0),
                               static_cast<store::Proc>(store::key_number(key, 1))};
        if (!unclaimed_.contains({job, static_cast<std::uint32_t>(store::key_number(key, 2))}))
            context_.database.erase(key);
    }
    const auto member_task = [this](NodeId from, store::AttemptId id) {
        return is_fellow(from, id) && tasks_.at(id)->goes_on() ? tasks_.at(id) : nullptr;
    };
    context_.calls.listen<Cue>([this, member_task](NodeId from, Cue cue) {
        const TaskPtr task = member_task(from, cue.id);
        if (task && from == task->assignment.members.front()) on_cue(task, std::move(cue));
    });
    context_.calls.listen<MemberNote>([this, member_task](NodeId from, MemberNote note) {
        const TaskPtr task = member_task(from, note.id);
        if (!task || !task->member->muster) return;
        const std::vector<NodeId>& members = task->assignment.members;
        on_member(task, static_cast<std::uint32_t>(std::ranges::find(members, from) - members.begin()),
                  std::move(note));
    });
}

bool Worker::is_fellow(NodeId peer, store::AttemptId id) const {
    const auto found = tasks_.find(id);
    return found != tasks_.end() && found->second->member &&
           std::ranges::count(found->second->assignment.members, peer) > 0;
}

NodeId Worker::fellow_of(store::AttemptId id, const std::string& host) const {
    if (!is_fellow(context_.self, id)) throw Error{"the job has ended", "", "not_running"};
    const Task& task = *tasks_.at(id);
    const std::vector<NodeId>& members = task.assignment.members;
    const std::vector<Seat>& seats = task.member->record.seats;
    if (host == "localhost") return context_.self;
    std::vector<std::string> names;
    names.reserve(members.size());
    for (const NodeId member : members) names.push_back(context_.view.roster().name_of(member));
    // Nodes that share a machine share all but their names.
    for (const bool by_name : {true, false}) {
        for (std::size_t rank = 0; rank < seats.size(); ++rank) {
            const auto is = [&](std::string_view name) {
                return same_ignoring_case(name, host) ||
                       (!by_name && same_ignoring_case(short_name(name), host));
            };
            if (is(names[rank]) || (!by_name && (is(seats[rank].host) || host == seats[rank].ip)))
                return members[rank];
        }
    }
    throw Error{fmt::format("{} is not a member of job {}", printable(host.substr(0, 80)), id.job.text()),
                "name one of " + join(names, ", "), "not_found"};
}

void Worker::restart_gang(store::AttemptId id) {
    if (!is_fellow(context_.self, id) || !tasks_.at(id)->goes_on()) return;
    const TaskPtr task = tasks_.at(id);
    give_back(task, "lost a task when a node restarted or fell silent");
}

void Worker::join_gang(const TaskPtr& task) {
    const store::AttemptId id = task->assignment.id;
    Member& member = task->member.emplace(
        Member{.record = {.rank = task->assignment.rank}, .note = {id}, .joined_at = context_.now()});
    if (task->adopted) {
        member.record = store::load<SeatRecord>(context_.database, seat_key(id)).value_or(member.record);
        if (member.record.seats.empty()) return give_back(task, "was restarted");
        member.note = {
            id, {member.record.round, GangStep::run}, member.record.seat, company_of(member.record.seats)};
        try {
            if (!task->exit) open_hatch(*task);
        } catch (const Error& error) {
            return fail(task, error, store::HoldCode::cannot_start);
        }
    }
    if (task->assignment.rank != 0) return;
    member.muster.emplace(id, gang_in(task->assignment), member.record.round, context_.now());
    // A roll call, for those whose notes came before this node knew of the gang.
    if (!task->adopted) cue_all(*task);
}

// It has its room, and keeps it while it waits for the others.
void Worker::take_seat(const TaskPtr& task) {
    Member& member = *task->member;
    task->stage = Stage::mustering;
    try {
        if (member.record.seat.ports == 0) find_ports(*task);
        if (!member.hatch) open_hatch(*task);
    } catch (const Error& error) {
        return fail(task, error, store::HoldCode::cannot_start);
    }
    save_seat(*task);
    member.note.seat = member.record.seat;
    tell_first(*task);
}

void Worker::find_ports(Task& task) {
    // Another member's are its own even while its program has not opened them.
    std::vector<Seat> taken;
    store::each<SeatRecord>(context_.database, store::key(LocalKey::seat), {},
                            [&](std::string_view, const SeatRecord& other) {
                                taken.push_back(other.seat);
                                return true;
                            });
    const std::string& address = context_.view.advert(context_.self)->address;
    const std::string ip = address.substr(0, address.rfind(':'));
    const PortRange range = health_.rules().job_ports;
    const std::uint16_t count = task.setup->gang.ports;
    const auto blocks = static_cast<std::uint64_t>((range.first_for_mpi() - range.first) / count);
    for (std::uint64_t tried = 0, start = context_.random() / 2; tried < blocks; ++tried) {
        const auto first = static_cast<std::uint16_t>(range.first + (start + tried) % blocks * count);
        const auto overlaps = [&](const Seat& other) {
            return other.port < first + count && first < other.port + other.ports;
        };
        std::optional<Berth> berth =
            std::ranges::any_of(taken, overlaps) ? std::nullopt : sandboxes_.reserve_ports(ip, first, count);
        if (!berth) continue;
        task.member->record.seat = {ip, berth->host, first, count, context_.random()};
        task.member->berth = std::move(*berth);
        return;
    }
    throw Error{fmt::format("{} has no {} adjacent free ports from {} to {}", own_name(), count, range.first,
                            range.first_for_mpi() - 1),
                "widen its setting job_ports", blocks == 0 ? unfit_here : "busy"};
}

void Worker::open_hatch(Task& task) {
    const store::AttemptId id = task.assignment.id;
    task.member->hatch = sandboxes_.open_hatch(name_of(id), std::bind_front(on_hatch, id));
}

void Worker::save_seat(const Task& task) {
    store::save(context_.database, seat_key(task.assignment.id), task.member->record);
}

std::uint32_t Worker::forget_seat(store::AttemptId id) {
    const auto record = store::load<SeatRecord>(context_.database, seat_key(id));
    if (record) context_.database.erase(seat_key(id));
    return record ? record->rank : 0;
}

Setup Worker::seated_setup(Task& task) const {
    Member& member = *task.member;
    member.berth.hold.reset();
    Seating seating{
        task.assignment, {}, member.record.seats, member.berth.interface, health_.rules().job_ports};
    for (const NodeId node : task.assignment.members)
        seating.names.push_back(context_.view.roster().name_of(node));
    Setup setup = *task.setup;
    introduce_gang(seating, setup.launch);
    return setup;
}

void Worker::await_gang(const TaskPtr& task) {
    if (!task->goes_on())
        return task->eviction && !task->over && !task->ending ? end(task, *task->eviction) : stop(task);
    const launcher::Exit& exit = *task->exit;
    const store::Outcome outcome = outcome_of(task->assignment, exit, {}, {}, 0);
    const bool is_whole = exit.signal == 0 && exit.exceeded == launcher::Limit::none;
    MemberNote& note = task->member->note;
    note.company = company_of(task->member->record.seats);
    note.exit = exit.killed                                                     ? MemberExit::dismissed
                : is_whole && task->setup->checkpointing.exit_code == exit.code ? MemberExit::checkpoint
                : claims_success(task->assignment, outcome)                     ? MemberExit::success
                                                                                : MemberExit::failure;
    task->stage = Stage::awaiting;
    tell_first(*task);
    follow_cue(task);
}

void Worker::on_cue(const TaskPtr& task, Cue cue) {
    Member& member = *task->member;
    if (cue.progress.round > member.record.round && task->stage == Stage::awaiting)
        return begin_round(task, cue.progress.round);
    if (cue.progress.round != member.record.round) return;
    if (cue.progress.step == GangStep::wait && task->stage == Stage::mustering && task->assignment.rank != 0)
        tell_first(*task);
    const bool is_news = cue.progress > member.note.heard;
    member.note.heard = std::max(member.note.heard, cue.progress);
    const bool has_its_seat = cue.seats.size() == task->assignment.members.size() &&
                              cue.seats[task->assignment.rank].token == member.record.seat.token;
    if (task->stage == Stage::mustering && has_its_seat) {
        member.record.seats = std::move(cue.seats);
        save_seat(*task);
        task->stage = Stage::queued;
        task->queued_at = context_.now();
        queued_.push_front(task);
        start_what_fits();
    }
    if (is_news) follow_cue(task);
}

void Worker::follow_cue(const TaskPtr& task) {
    Member& member = *task->member;
    const GangStep step = member.note.heard.step;
    if (step < GangStep::save || !task->goes_on()) return;
    if (task->has_processes() && !std::exchange(member.record.dismissed, true)) {
        save_seat(*task);
        kill(*task);
    }
    if (task->stage == Stage::awaiting &&
        (!member.note.contribution || member.note.contribution->step != step))
        contribute(task);
}

void Worker::contribute(const TaskPtr& task) {
    const GangStep step = task->member->note.heard.step;
    collect_files(task, step == GangStep::save, [this, task, step](Collected collected) {
        task->stage = Stage::awaiting;
        if (task->ending) return stop(task);
        task->member->blobs = cache_.adopt(collected.files.blobs);
        collected.files.set.holders = {context_.self};
        store::Outcome outcome = outcome_of(task->assignment, *task->exit, collected.findings,
                                            std::move(collected.files.set), collected.files.bytes);
        outcome.gpu = task->meter.use();
        std::vector<std::string>& missing = collected.findings.missing;
        missing.resize(std::min(missing.size(), max_missing_named));
        task->member->note.contribution = {step, std::move(outcome), std::move(missing)};
        tell_first(*task);
        follow_cue(task);
    });
}

// The gang's checkpoint is safe. It runs on in the same folders, and with the same ports.
void Worker::begin_round(const TaskPtr& task, std::uint32_t round) {
    if (task->adopted) return give_back(task, "was restarted");
    Member& member = *task->member;
    count_run(*task, *std::exchange(task->exit, std::nullopt));
    sandboxes_.forget(name_of(task->assignment.id));
    member.record = {member.record.seat, member.record.rank, round};
    member.note = {task->assignment.id, {round}};
    member.blobs.clear();
    task->stage = Stage::queued;
    task->queued_at = context_.now();
    queued_.push_front(task);
    if (task->fence) {
        task->fence->ordered_at = context_.now();
        renew_now();
    }
    start_what_fits();
}

void Worker::tell_first(Task& task) {
    task.member->next_note = context_.now() + note_period;
    context_.calls.tell(task.assignment.members.front(), task.member->note);
}

void Worker::tend_gang(const TaskPtr& task) {
    if (context_.now() < task->member->next_note) return;
    tell_first(*task);
    const store::Roster& roster = context_.view.roster();
    // Two gangs could otherwise each keep, on one machine, the room that the other waits for.
    if (task->stage == Stage::queued && !task->admitted && !has_room(*task) &&
        context_.now() - task->queued_at > roster.settings.lease + job::short_grace)
        return give_back(task, "had no room for it");
    const std::optional<Muster>& muster = task->member->muster;
    if (const auto silent =
            muster ? muster->silent_since(context_.now() - patience_with_gang(*task)) : std::nullopt)
        give_back(task, "could not reach " + roster.name_of(task->assignment.members[*silent]));
}

void Worker::leave_gang(Task& task) {
    task.member->hatch.reset();
    task.member->berth.hold.reset();
}

}  // namespace grid::node
