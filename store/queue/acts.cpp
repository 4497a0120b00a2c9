// Removing, holding and releasing jobs.

#include "job/terms.hpp"
#include "store/pool/counter.hpp"
#include "store/queue/queue_writer.hpp"

namespace grid::store {
namespace {

// Far more than can be made while one request is still being retried.
constexpr std::uint64_t kept_answers = 100'000;
constexpr std::size_t max_people_named = 10;

struct Transition {
    EventKind event;
    JobState to;
    bool from_idle, from_held;
};

Transition transition_of(Verb verb) {
    switch (verb) {
        case Verb::remove: return {EventKind::removed, JobState::removed, true, true};
        case Verb::hold: return {EventKind::held, JobState::held, true, false};
        default: return {EventKind::released, JobState::idle, false, true};
    }
}

Error too_many_people(const std::string& owner, const std::set<std::string>& people) {
    std::vector<std::string> names;
    for (const std::string& person : people) {
        if (names.size() < max_people_named) names.push_back(printable(person));
    }
    if (people.size() > names.size()) names.push_back(fmt::format("{} more", people.size() - names.size()));
    return {fmt::format("the jobs of {} are those of several people: {}", owner, join(names, ", ")),
            "set GRID_PERSON to remove one person's, name the batches, or add --everyone"};
}

}  // namespace

std::uint64_t QueueWriter::apply(const Act& command) {
    if (const auto answer = load<std::uint64_t>(table_, key(StateKey::answer, command.request)))
        return *answer;
    std::vector<job::Selector> selectors = command.jobs;
    for (const auto& selector : selectors)
        check_owner(command.caller, selector.batch, queue_.batch_of(selector));
    if (command.all) std::ranges::copy(batches_of_caller(command), std::back_inserter(selectors));
    const Reason reason{command.reason, command.verb == Verb::hold ? HoldCode::by_user : HoldCode::none};
    std::uint64_t changed = 0;
    for (const auto& selector : selectors) {
        const auto [first, end] = procs_of(selector, record(selector.batch));
        changed += act_on({command.verb, selector.batch, first, end, reason}, false);
        if (command.verb == Verb::remove) changed += let_go({selector.batch, first, end});
    }
    remember_answer(command.request, changed);
    return changed;
}

std::vector<job::Selector> QueueWriter::batches_of_caller(const Act& command) {
    const bool knows_people = format_3() && !command.everyone;
    std::vector<job::Selector> found;
    std::set<std::string> named;
    queue_.each_unfinished(0, [&](BatchId id, std::string_view owner) {
        if (owner != command.caller.name) return true;
        if (knows_people) {
            const std::string person = queue_.batch(id)->person;
            if (!command.person.empty() && person != command.person) return true;
            if (job::is_named(person)) named.insert(person);
        }
        found.push_back({id});
        return true;
    });
    // A hold or a release can be undone.
    if (command.verb == Verb::remove && named.size() > 1) throw too_many_people(command.caller.name, named);
    return found;
}

std::uint64_t QueueWriter::apply(const Enforce& command) {
    if (!queue_.batch(command.batch) || command.first >= command.end || record(command.batch).finished())
        return 0;
    return act_on(command, command.verb == Verb::release);
}

std::uint64_t QueueWriter::act_on(const Enforce& move, bool spares_own_holds) {
    const BatchId id = move.batch;
    const Transition way = transition_of(move.verb);
    std::uint64_t stopped = 0;
    if (way.from_idle || move.verb == Verb::vacate) {
        for (const Proc proc : queue_.active(id, move.first, move.end)) {
            stopped += apply(Requeue{{{id, proc}, queue_.latest({id, proc})->number}, move.reason.text});
        }
    }
    if (move.verb == Verb::vacate) return stopped;
    std::uint64_t changed = 0;
    for (const Span& span : queue_.spans(id, move.first, move.end)) {
        if (!(span.state == JobState::idle ? way.from_idle : span.state == JobState::held && way.from_held))
            continue;
        if (spares_own_holds && span.reason.code == HoldCode::by_user) continue;
        cut_span(id, span.first, span.end);
        settle({.kind = way.event, .batch = id, .first = span.first, .end = span.end, .reason = move.reason},
               way.to);
        changed += span.end - span.first;
    }
    return changed;
}

// Of the completed jobs that were left in the queue.
std::uint64_t QueueWriter::let_go(JobRange jobs) {
    std::vector<JobId> found;
    queue_.each_left({jobs.batch, jobs.first}, [&](JobId id) {
        const bool within = id < JobId{jobs.batch, jobs.end};
        if (within) found.push_back(id);
        return within;
    });
    for (const JobId id : found) table_.erase(key(StateKey::left, id.batch, id.proc));
    return found.size();
}

void QueueWriter::remember_answer(std::uint64_t request, std::uint64_t answer) {
    const std::uint64_t slot = count_up(table_, Counter::answer) % kept_answers;
    if (const auto oldest = load<std::uint64_t>(table_, key(StateKey::answer_order, slot))) {
        table_.erase(key(StateKey::answer, *oldest));
        table_.erase(key(StateKey::progress, *oldest));
    }
    save(table_, key(StateKey::answer_order, slot), request);
    save(table_, key(StateKey::answer, request), answer);
}

}  // namespace grid::store
