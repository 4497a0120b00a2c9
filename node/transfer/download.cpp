#include "node/transfer/download.hpp"

#include <algorithm>

namespace grid::node {
namespace {

// Enough chunks in flight to fill a link, and few enough that one blob leaves room for others.
constexpr int credits_per_download = 12;
constexpr int credits_per_source = 4;
constexpr std::size_t max_sources = 24;
// Of so many chunks that it could ask for, it takes the one that the fewest other downloaders have.
constexpr int chunks_compared = 32;

// A source is dropped after three failures, or after twenty seconds with nothing new to give.
constexpr int strikes_to_drop = 100;
constexpr int strikes_per_failure = 34;
constexpr Millis rest = 200ms;

}  // namespace

Download::Download(std::size_t chunks, const std::vector<NodeId>& holders, NodeId self, std::uint64_t seed)
    : self_(self),
      have_(chunks),
      asked_(chunks),
      missing_(chunks),
      cursor_(seed % chunks),
      turn_(seed >> 32U) {
    for (const NodeId holder : holders) add_source(holder, true);
}

void Download::add_source(NodeId node, bool whole) {
    const bool known = std::ranges::count(sources_, node, &Source::node) > 0;
    if (node != self_ && !known && (whole || sources_.size() < max_sources))
        sources_.push_back({node, {whole}});
}

std::optional<Download::Ask> Download::next(Millis now) {
    // In a swarm the holders are the busiest, and must not tie up most of the credits.
    const auto useful = std::ranges::count_if(
        sources_, [](const Source& source) { return source.strikes < strikes_to_drop; });
    // The first answers tell whether there is one.
    const auto share = std::clamp<std::int64_t>(
        std::min(credits_per_download / (useful + 1), static_cast<std::int64_t>(have_.size() - missing_)), 1,
        credits_per_source);
    for (std::size_t tried = 0; tried < sources_.size() && in_flight_ < credits_per_download; ++tried) {
        Source& source = sources_[++turn_ % sources_.size()];
        if (source.strikes >= strikes_to_drop || now < source.rest_until || source.in_flight >= share)
            continue;
        if (const auto chunk = wanted_from(source)) {
            asked_[*chunk] = true;
            if (source.progress.whole) cursor_ = *chunk;
            ++source.in_flight;
            ++in_flight_;
            return Ask{source.node, *chunk};
        }
    }
    return std::nullopt;
}

std::optional<std::size_t> Download::wanted_from(const Source& source) const {
    if (missing_ == static_cast<std::size_t>(in_flight_)) return std::nullopt;
    const Progress& theirs = source.progress;
    std::optional<std::size_t> any, rarest;
    auto fewest = std::ssize(sources_) + 1;
    int compared = 0;
    for (std::size_t step = 0;
         step < asked_.size() && fewest > (theirs.whole ? 0 : 1) && compared < chunks_compared; ++step) {
        const std::size_t chunk = (cursor_ + step) % asked_.size();
        if (asked_[chunk]) continue;
        if (!any) any = chunk;
        if (!theirs.whole && !theirs.lists(chunk)) continue;
        ++compared;
        const auto copies =
            std::ranges::count_if(sources_, [&](const Source& other) { return other.progress.lists(chunk); });
        if (copies < fewest) std::tie(fewest, rarest) = std::pair(copies, chunk);
    }
    if (rarest) return rarest;
    // Asking for a chunk that it may lack is how to hear of its progress.
    return source.in_flight == 0 ? any : std::nullopt;
}

void Download::stored(Ask ask, const Progress& theirs) {
    Source& source = answered(ask);
    source.progress = theirs;
    source.strikes = 0;
    source.denied = false;
    have_[ask.chunk] = true;
    --missing_;
    for (const NodeId other : theirs.others) add_source(other, false);
}

void Download::copied(Ask ask) {
    answered(ask);
    have_[ask.chunk] = true;
    --missing_;
}

void Download::absent(Ask ask, const Progress& theirs, Millis now) {
    Source& source = answered(ask);
    source.progress = theirs;
    // One that claims the whole has sent a damaged chunk, and may yet have others.
    source.denied = theirs.chunks.empty();
    source.strikes += theirs.whole ? strikes_per_failure : (source.denied ? strikes_to_drop : 1);
    source.rest_until = now + rest;
    asked_[ask.chunk] = false;
}

void Download::failed(Ask ask, Millis now) {
    Source& source = answered(ask);
    source.strikes += strikes_per_failure;
    source.rest_until = now + rest;
    asked_[ask.chunk] = false;
}

Download::Source& Download::answered(Ask ask) {
    Source& source = *std::ranges::find(sources_, ask.from, &Source::node);
    --source.in_flight;
    --in_flight_;
    return source;
}

bool Download::denied_by(NodeId node) const {
    return std::ranges::any_of(sources_,
                               [&](const Source& source) { return source.node == node && source.denied; });
}

bool Download::hopeless() const {
    const auto dropped = [](const Source& source) { return source.strikes >= strikes_to_drop; };
    return !complete() && in_flight_ == 0 && std::ranges::all_of(sources_, dropped);
}

}  // namespace grid::node
