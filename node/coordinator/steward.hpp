#pragma once

#include "node/context.hpp"
#include "node/coordinator/decisions.hpp"
#include "node/coordinator/requests.hpp"
#include "store/queue/forgetting.hpp"

namespace grid::node {

// The coordinator's care of the pool itself: its members, its voters, its format and the length of its
// history.
class Steward {
public:
    // A batch that is `awaited`, by one that depends on it, stays in the history.
    Steward(Context& context, store::Replica& replica, Decisions& decisions,
            std::function<bool(store::BatchId)> awaited)
        : context_(context), replica_(replica), decisions_(decisions), awaited_(std::move(awaited)) {}

    void tick();
    // These throw Error.
    void answer(NodeId from, const ListInvitations& request, const Then<ListInvitations::Reply>& then);
    void answer(NodeId from, Admit request, const Then<Admit::Reply>& then);
    void answer(NodeId from, const Dismiss& request, const Then<Dismiss::Reply>& then);

private:
    void tend_voters();
    void hand_over_office();
    void raise_format(bool counting_absent);
    void need_format_2(std::string_view feature);
    std::optional<store::PinId> last_copy_on(NodeId node);
    bool was_wiped(NodeId old, const Admit& newcomer);
    void forget_history();
    void forget_next();

    Context& context_;
    store::Replica& replica_;
    Decisions& decisions_;
    std::function<bool(store::BatchId)> awaited_;
    std::map<NodeId, Millis> retiring_;  // nodes that are to be removed, and until when that is believed
    store::ForgettableBatches forgettable_;
    std::vector<store::BatchId> to_forget_;
    bool raising_ = false;
    Millis next_review_ = Millis::min();
    Millis next_history_check_{};
};

}  // namespace grid::node
