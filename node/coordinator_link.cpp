#include "node/coordinator_link.hpp"

namespace grid::node {
namespace {

// Each try may take this much longer than the one before, so that retries do not feed an overload.
constexpr Millis try_step = 1s;
constexpr Millis longest_try = 4s;
// Once gossip shows a majority to be down there is little point in waiting.
constexpr Millis patience_without_majority = 2s;

}  // namespace

void CoordinatorLink::begin(Question question) {
    question.asked_at = environment_.now();
    questions_.emplace(++serial_, std::move(question));
    try_once(serial_);
}

void CoordinatorLink::coordinator_changed() {
    for (const auto& question : questions_) try_once(question.first);
}

void CoordinatorLink::try_once(std::uint64_t id) {
    Question& question = questions_.at(id);
    const std::uint32_t round = ++question.round;
    const auto again_soon = [this, id, round] {
        timers_.after({}, [this, id, round] { try_failed(id, round); });
    };
    if (view_.coordinator() == no_node) return again_soon();

    const Millis timeout = question.park + std::min<Millis>(try_step * round, longest_try);
    calls_.call(
        view_.coordinator(), question.kind, question.body, timeout,
        [this, id, again_soon](Result<std::string> result) {
            if (const auto asked = questions_.find(id);
                asked != questions_.end() && !result && result.error().code == not_yet) {
                asked->second.put_off = Error{result.error().message, result.error().cure, "busy"};
                return again_soon();
            }
            if (!result && (result.error().code == unreachable || result.error().code == not_coordinator)) {
                return again_soon();
            }
            answer(id, std::move(result));
        });
}

void CoordinatorLink::try_failed(std::uint64_t id, std::uint32_t round) {
    const auto found = questions_.find(id);
    if (found == questions_.end() || found->second.round != round) return;
    const Question& question = found->second;
    const Millis waited = environment_.now() - question.asked_at;
    if (waited >= question.park + question.patience ||
        (waited >= patience_without_majority && view_.lacks_majority())) {
        return answer(id,
                      question.put_off && !view_.lacks_majority() ? *question.put_off : view_.unavailable());
    }
    try_once(id);
}

void CoordinatorLink::answer(std::uint64_t id, Result<std::string> result) {
    if (const auto question = questions_.extract(id)) question.mapped().then(std::move(result));
}

}  // namespace grid::node
