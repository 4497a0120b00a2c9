#include "node/recovery/copies.hpp"

#include "node/coordinator/requests.hpp"
#include "store/pool/counter.hpp"
#include "store/queue/checkpoints.hpp"

namespace grid::node {
namespace {

constexpr Millis survey_timeout = 1s;
constexpr int survey_tries = 3;
constexpr Millis rest_after_refusal = 500ms;

struct GetCopy {
    static constexpr std::string_view kind = "copy";
    GRID_FIELDS()
    using Reply = Copy;
};

// Passing over a copy because one message was lost could cost a recovery its latest jobs.
void ask_for_copy(Context& context, NodeId node, int tries, const Then<Copy>& then) {
    context.calls.call(node, GetCopy{}, survey_timeout, [&context, node, tries, then](Result<Copy> copy) {
        const bool again = !copy && copy.error().code == unreachable && tries > 1 && context.view.alive(node);
        again ? ask_for_copy(context, node, tries - 1, then) : then(std::move(copy));
    });
}

}  // namespace

Copies::Copies(Context& context, store::Replica& replica)
    : context_(context),
      replica_(replica),
      epoch_(store::load<store::Epoch>(context.database, store::key(LocalKey::log_epoch))
                 .value_or(store::Epoch{})) {
    context.calls.serve<GetCopy>([this](NodeId, GetCopy, const Then<Copy>& then) { then(own()); });
}

void Copies::receive(NodeId from, const store::raft::Message& message) {
    if (!current()) forget_old_log();
    replica_.receive(from, message, context_.now());
}

void Copies::forget_old_log() {
    replica_.forget();
    begun(context_.view.roster().epoch);
}

void Copies::begun(store::Epoch epoch) {
    epoch_ = epoch;
    store::save(context_.database, store::key(LocalKey::log_epoch), epoch);
}

void Copies::tick() {
    if (!replica_.in_doubt() || std::exchange(asking_, true)) return;
    context_.coordinator.ask(Barrier{}, [this](Result<Barrier::Reply> barrier) {
        context_.timers.after(rest_after_refusal, [this] { asking_ = false; });
        if (!barrier || !replica_.in_doubt()) return;
        if (!current()) forget_old_log();
        replica_.resume(barrier->entry, barrier->leader);
        context_.log("the other voters have all that it may have promised; it takes part in the log again");
    });
}

Copy Copies::own() const {
    const store::Queue queue(replica_.state());
    const auto last_event = store::load<store::Event>(
        replica_.state(),
        store::key(store::StateKey::event, counted(replica_.state(), store::Counter::event)));
    Copy copy{context_.self,
              epoch_,
              replica_.last(),
              replica_.applied(),
              replica_.in_doubt(),
              last_event ? last_event->time : 0ms,
              context_.view.roster(),
              queue.last_batch_number(),
              current() && !context_.view.lacks_majority() ? replica_.leader() : no_node};
    for (const LocalKey kind : {LocalKey::submission, LocalKey::hold}) {
        context_.database.scan(store::key(kind), store::key(kind, copy.last_batch + 1),
                               [&](std::string_view key, std::string_view) {
                                   const store::PinId pin{{store::key_number(key, 0)}};
                                   copy.last_batch =
                                       std::max(copy.last_batch, store::job_of_checkpoint(pin).batch);
                                   return true;
                               });
    }
    return copy;
}

void Copies::survey(const std::function<void(std::vector<Copy>)>& then) {
    const auto found = std::make_shared<std::vector<Copy>>();
    const auto left = std::make_shared<std::size_t>(0);
    for (const auto& member : context_.view.roster().members) {
        if (context_.view.liveness(member.first) == gossip::Liveness::down) continue;
        if (member.second.limited && member.first != context_.self) continue;
        ++*left;
        ask_for_copy(context_, member.first, survey_tries, [found, left, then](Result<Copy> copy) {
            if (copy) found->push_back(std::move(*copy));
            if (--*left > 0) return;
            std::ranges::sort(*found, std::greater{}, [](const Copy& each) {
                return std::tuple{each.has_state(), each.epoch, each.last, each.applied, each.node};
            });
            then(std::move(*found));
        });
    }
}

}  // namespace grid::node
