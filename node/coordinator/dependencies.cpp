#include "node/coordinator/dependencies.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace grid::node {
namespace {

using store::BatchId;
using store::JobState;
using store::Proc;

constexpr std::size_t spans_per_decision = 100;
constexpr std::size_t max_named_jobs = 5;

std::string name_of(const job::Selector& id) { return (id.proc ? "job " : "batch ") + id.text(); }

std::string some_of(std::vector<std::string> items, std::string_view separator) {
    if (items.size() > max_named_jobs) {
        const std::size_t more = items.size() - max_named_jobs + 1;
        items.resize(max_named_jobs - 1);
        items.push_back(fmt::format("{} more", more));
    }
    return join(items, separator);
}

}  // namespace

std::vector<Dependencies::Need> Dependencies::needs_of(const job::Terms& terms) {
    std::vector<Need> needs;
    needs.reserve(terms.after.size() + terms.after_any.size());
    for (const job::Selector& id : terms.after) needs.push_back({id, true});
    for (const job::Selector& id : terms.after_any) needs.push_back({id, false});
    return needs;
}

void Dependencies::check(BatchId id, const job::Terms& terms) const {
    for (const Need& need : needs_of(terms)) {
        if (need.id.batch == id) {
            throw Error{fmt::format("batch {} cannot wait for {}: that is itself", id, need.id.text()),
                        "name other batches or their jobs"};
        }
        try {
            queue_.batch_of(need.id);
        } catch (const Error& unknown) {
            throw Error{fmt::format("cannot wait for {}: {}", need.id.text(), unknown.message), unknown.cure,
                        unknown.code};
        }
        // Nothing leads back to a batch that nothing waits for, so a long chain costs no search as it grows.
        if (!awaited(id)) continue;
        std::vector<std::string> cycle;
        for (const BatchId step : path(need.id.batch, id)) cycle.push_back(std::to_string(step));
        if (cycle.empty()) continue;
        throw Error{
            fmt::format("batch {} cannot wait for {}: that would make a cycle, since {}", id, need.id.text(),
                        some_of(std::move(cycle), " waits for ")),
            fmt::format("name something else, or first change what batch {0} waits for, with `grid edit {0}`",
                        need.id.batch)};
    }
}

// Each on it waits for the next. Empty if there is none.
std::vector<BatchId> Dependencies::path(BatchId from, BatchId to) const {
    std::map<BatchId, BatchId> reached_from{{from, from}};
    for (std::vector<BatchId> open{from}; !open.empty() && !reached_from.contains(to);) {
        const auto gate = gates_.find(open.back());
        open.pop_back();
        if (gate == gates_.end()) continue;
        for (const Need& need : gate->second.needs) {
            if (reached_from.emplace(need.id.batch, gate->first).second) open.push_back(need.id.batch);
        }
    }
    if (!reached_from.contains(to)) return {};
    std::vector<BatchId> steps{to};
    while (steps.back() != from) steps.push_back(reached_from.at(steps.back()));
    std::ranges::reverse(steps);
    return steps;
}

void Dependencies::set(BatchId id, const job::Terms& terms) {
    const bool had_gate = gates_.contains(id);
    remove(id);
    const store::BatchRecord batch = *queue_.batch(id);
    // The last coordinator may have ended between an edit and the release that follows from it.
    if (batch.held > 0) to_enforce_[id] = 0;
    if (had_gate) changed_.insert(id);
    if (std::vector<Need> needs = needs_of(terms); !needs.empty()) {
        for (const Need& need : needs) {
            const auto [watched, is_new] = watched_.try_emplace(need.id);
            if (is_new) watched->second.progress = progress_of(need.id);
            watched->second.dependants.insert(id);
        }
        gates_[id] = {.needs = std::move(needs),
                      .has_run = batch.succeeded + batch.failed + batch.active > 0,
                      .circular = awaited(id)};
        review(id);
    }
    refresh(id, 0, batch.count);
    review_stale();
}

void Dependencies::remove(BatchId id) {
    to_enforce_.erase(id);
    const auto gate = gates_.extract(id);
    if (gate.empty()) return;
    for (const Need& need : gate.mapped().needs) {
        const auto watched = watched_.find(need.id);
        if (watched == watched_.end()) continue;  // it was named twice
        watched->second.dependants.erase(id);
        if (watched->second.dependants.empty()) watched_.erase(watched);
    }
}

void Dependencies::on_events(const std::vector<store::Event>& events) {
    if (gates_.empty()) return;
    for (const store::Event& event : events) {
        if (event.within_attempt()) continue;
        refresh(event.batch, event.first, event.end);
        const auto gate = gates_.find(event.batch);
        if (gate == gates_.end() || !gate->second.broken || event.kind == store::EventKind::held) continue;
        Proc& from = to_enforce_.try_emplace(event.batch, event.first).first->second;
        from = std::min(from, event.first);
    }
    review_stale();
}

Dependencies::Progress Dependencies::progress_of(const job::Selector& id) const {
    const auto batch = queue_.batch(id.batch);
    if (!batch || id.proc.value_or(0) >= batch->count) return {};
    Progress progress{true, batch->finished(), batch->failed > 0, batch->removed > 0, batch->held > 0};
    if (id.proc) {
        const store::Job job = queue_.job({id.batch, *id.proc});
        const bool completed = job.state == JobState::completed;
        progress.removed = job.state == JobState::removed;
        progress.ended = completed || progress.removed;
        progress.failed = completed && !job.attempt->outcomes.front().succeeded();
        progress.held = job.state == JobState::held;
    }
    const auto gate = gates_.find(id.batch);
    progress.stuck = !progress.ended && gate != gates_.end() && gate->second.broken;
    return progress;
}

// Looks again at the batch as a whole, and at those of these jobs that something waits for.
void Dependencies::refresh(BatchId id, Proc first, Proc end) {
    const auto look = [&](auto& entry) {
        const Progress progress = progress_of(entry.first);
        if (std::exchange(entry.second.progress, progress) != progress)
            stale_.insert(entry.second.dependants.begin(), entry.second.dependants.end());
    };
    if (const auto whole = watched_.find({id}); whole != watched_.end()) look(*whole);
    for (auto one = watched_.lower_bound({id, first});
         one != watched_.end() && one->first < job::Selector{id, end}; ++one)
        look(*one);
}

void Dependencies::review_stale() {
    while (!stale_.empty()) review(stale_.extract(stale_.begin()).value());
}

void Dependencies::review(BatchId id) {
    Gate& gate = gates_.at(id);
    gate.circular = gate.circular && std::ranges::any_of(gate.needs, [&](const Need& need) {
                        return !path(need.id.batch, id).empty();
                    });
    const auto in_vain = [&](const Need& need, const Progress& progress) -> std::string {
        const std::string other = need.id.text();
        if (!progress.known) return gate.has_run ? "" : "the pool no longer knows it; type";
        if (need.success && progress.removed)
            return fmt::format("{} was removed; type", need.id.proc ? "that job" : "a job of it");
        if (need.success && progress.failed) {
            return fmt::format("{} failed; it goes on by itself after `grid retry {}`, or type",
                               need.id.proc ? "that job" : "a job of it", other);
        }
        if (gate.circular && !progress.ended) return "its dependencies form a cycle; type";
        if (!progress.stuck) return "";
        return fmt::format("that waits in vain itself; mend what `grid why {}` names, or type", other);
    };
    std::vector<std::string> pending;
    std::string broken;
    for (const Need& need : gate.needs) {
        const Progress& progress = watched_.at(need.id).progress;
        const char* goal = need.success ? "succeed" : "end";
        if (const std::string why = in_vain(need, progress); !why.empty()) {
            broken = fmt::format("it waits for {} to {}, but {} `grid edit {} {} none` to run it anyway",
                                 name_of(need.id), goal, why, id, need.success ? "--after" : "--after-any");
            break;
        }
        if (!progress.known || progress.ended) continue;
        const char* held = need.id.proc ? " (it is held)" : " (it has held jobs)";
        pending.push_back(fmt::format("{} to {}{}", name_of(need.id), goal, progress.held ? held : ""));
    }
    const bool is_broken = !broken.empty();
    const std::string obstacle = is_broken         ? broken
                                 : pending.empty() ? ""
                                                   : "waiting for " + some_of(std::move(pending), " and ");
    if (std::exchange(gate.obstacle, obstacle) == obstacle) return;
    changed_.insert(id);
    if (gate.broken || is_broken) to_enforce_[id] = 0;
    if (std::exchange(gate.broken, is_broken) != is_broken) refresh(id, 0, job::max_batch_jobs);
}

std::string Dependencies::obstacle(BatchId id) const {
    const auto gate = gates_.find(id);
    return gate == gates_.end() ? "" : gate->second.obstacle;
}

std::vector<store::Enforce> Dependencies::decide() {
    std::vector<store::Enforce> orders;
    for (std::size_t room = spans_per_decision; room > 0 && !to_enforce_.empty();) {
        auto& [id, from] = *to_enforce_.begin();
        const auto gate = gates_.find(id);
        const bool broken = gate != gates_.end() && gate->second.broken;
        const auto spans = queue_.spans(id, from, job::max_batch_jobs, room);
        for (const store::Span& span : spans) {
            if (broken && span.state == JobState::idle) {
                orders.push_back({store::Verb::hold,
                                  id,
                                  span.first,
                                  span.end,
                                  {gate->second.obstacle, store::HoldCode::dependency}});
            } else if (span.state == JobState::held && span.reason.code == store::HoldCode::dependency &&
                       (!broken || span.reason.text != gate->second.obstacle)) {
                // If only the reason is another, the next decision holds them for that.
                orders.push_back(
                    {store::Verb::release, id, span.first, span.end, {"what it waits for has changed"}});
            }
            from = span.end;
        }
        if (spans.size() < room) to_enforce_.erase(to_enforce_.begin());
        room -= std::max<std::size_t>(spans.size(), 1);
    }
    return orders;
}

bool Dependencies::awaited(BatchId id) const {
    const auto watched = watched_.lower_bound({id});
    return watched != watched_.end() && watched->first.batch == id;
}

}  // namespace grid::node
