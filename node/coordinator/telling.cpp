#include "node/coordinator/telling.hpp"

#include <cstring>

#include "base/error.hpp"
#include "job/program.hpp"

namespace grid::node {
namespace {

constexpr std::size_t spans_at_once = 32;
constexpr std::size_t spans_searched = 1024;
// Shorter values turn up by chance.
constexpr std::size_t least_secret_bytes = 4;
constexpr const char* hidden = "(shown to the job's owner)";

std::map<std::string, std::string> variables_of(const classad::Ad& ad) {
    try {
        return job::environment_of(ad);
    } catch (const Error&) {
        return {};
    }
}

}  // namespace

std::string ending_of(const store::Outcome& outcome) {
    switch (outcome.limit) {
        case store::Limit::memory: return "ran out of memory";
        case store::Limit::disk: return "ran out of disk";
        case store::Limit::time: return "ran out of time";
        default: break;
    }
    if (outcome.signal == 0) return fmt::format("exited with status {}", outcome.exit_code);
    const char* name = sigabbrev_np(outcome.signal);
    return fmt::format("was ended by signal {}{}", outcome.signal,
                       name != nullptr ? fmt::format(" (SIG{})", name) : "");
}

std::string note_of(const store::Attempt& attempt) {
    const std::string& worker = attempt.outcomes.front().note;
    return worker + (worker.empty() || attempt.delivery_note.empty() ? "" : "; ") + attempt.delivery_note;
}

std::string whereabouts(store::BatchId id, const store::BatchRecord& batch) {
    if (batch.abandoned.empty()) return "";
    return fmt::format("the results of batch {0} wait in the pool, because {1}; `grid fetch {0}` gets them",
                       id, batch.abandoned);
}

const store::Attempt* attempt_to_blame(const store::Job& job) {
    if (!job.attempt || job.attempt->outcomes.empty()) return nullptr;
    if (job.state == store::JobState::completed) return &*job.attempt;
    const bool held_for_it = job.state == store::JobState::held && job.span->since == job.attempt->ended_at &&
                             job.span->reason.code != store::HoldCode::by_user;
    return held_for_it ? &*job.attempt : nullptr;
}

std::optional<store::Span> first_span(const store::Queue& queue, store::BatchId id,
                                      const store::BatchRecord& batch, store::JobState state) {
    store::Proc from = 0;
    for (std::size_t seen = 0; seen < spans_searched && from < batch.count; seen += spans_at_once) {
        const auto spans = queue.spans(id, from, batch.count, spans_at_once);
        if (const auto found = std::ranges::find(spans, state, &store::Span::state); found != spans.end())
            return *found;
        if (spans.size() < spans_at_once) break;
        from = spans.back().end;
    }
    return std::nullopt;
}

std::vector<job::Selector> distinct(std::vector<job::Selector> selectors) {
    std::ranges::sort(selectors);
    std::vector<job::Selector> result;
    for (const job::Selector& next : selectors) {
        const bool covered =
            !result.empty() && (result.back() == next || result.back() == job::Selector{next.batch});
        if (!covered) result.push_back(next);
    }
    return result;
}

void Secrets::hide(std::string& text) {
    if (!ad_ || text.find('=') == std::string::npos) return;
    if (!variables_) variables_ = variables_of(*ad_);
    for (const auto& [name, value] : *variables_) {
        if (value.size() < least_secret_bytes || text.find(name + '=') == std::string::npos ||
            text.find(value) == std::string::npos)
            continue;
        text = hidden;
        return;
    }
}

void Secrets::hide(job::PlainAd& ad) {
    if (!ad_) return;
    ad.erase("Env");
    ad.erase("Environment");
    for (auto& attribute : ad) {
        if (auto* text = std::get_if<std::string>(&attribute.second.held)) hide(*text);
    }
}

}  // namespace grid::node
