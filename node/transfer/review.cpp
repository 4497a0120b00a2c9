// How the Keeper releases the holds that the log no longer needs, and repairs those that lack a copy.

#include "node/coordinator/requests.hpp"
#include "node/transfer/holders.hpp"
#include "node/transfer/keeper.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

// Logs are kept for weeks, and there are many.
constexpr Millis logs_review_period = 6h;
constexpr std::size_t reviewed_at_once = 2000;
// Lets several causes share one review.
constexpr Millis soon = 200ms;

}  // namespace

void Keeper::doubt_all() {
    for (auto& held : held_) ++held.second.doubts;
    review_soon();
}

void Keeper::on_peer(NodeId node) {
    const Advert* advert = context_.view.advert(node);
    // Holders that are lost go unchecked, so each is checked when it is back.
    const std::uint64_t refills =
        advert != nullptr && context_.view.liveness(node) != gossip::Liveness::down ? advert->refills : 0;
    if (std::exchange(refills_[node], refills) != refills && refills != 0) doubt_all();
    if (context_.view.roster().has_departed(node)) review_soon();
}

void Keeper::review_soon() {
    mending_ = found_in_round_ = !held_.empty();
    if (std::exchange(review_due_, true)) return;
    context_.timers.after(soon, [this] {
        review_due_ = false;
        review();
    });
}

void Keeper::review() {
    ReviewPins request;
    std::vector<std::string> keys;
    const Millis wall = context_.environment.wall();
    const bool has_room = context_.storage.state() == DiskState::sound;
    auto held = held_.upper_bound(reviewed_);
    for (; held != held_.end() && keys.size() < reviewed_at_once; ++held) {
        const Millis wait = held->second.review_at - wall;
        if (wait > 0ms && wait <= logs_review_period && has_room)
            continue;  // any longer, and the clock was set back
        keys.push_back(held->first);
        request.pins.push_back(held->second.pin);
        if (held->second.doubts > 0) request.doubted.insert(held->second.pin);
    }
    const bool ends_round = held == held_.end();
    reviewed_ = ends_round ? "" : keys.back();
    const auto end_round = [this] {
        mending_ = std::exchange(found_in_round_, false) || !being_mended_.empty();
    };
    if (keys.empty()) return end_round();

    context_.coordinator.ask(request, [=, this](Result<ReviewPins::Reply> reply) {
        if (!reply || reply->verdicts.size() != keys.size()) return;
        for (std::size_t i = 0; i < keys.size(); ++i)
            settle(keys[i], reply->verdicts[i], wall + logs_review_period);
        if (!reply->to_mend.empty()) mending_ = found_in_round_ = true;
        for (const auto& [pin, set] : reply->to_mend) mend({pin, set});
        if (ends_round) end_round();
        if (!ends_round) context_.timers.after(soon, [this] { review(); });
    });
}

void Keeper::settle(const std::string& key, store::Verdict verdict, Millis next_review) {
    const auto found = held_.find(key);
    if (found == held_.end()) return;
    // Logs that were delivered count against no quota, so they give way on a full disk.
    const bool keeps_logs = !found->second.logs.empty() && context_.storage.state() == DiskState::sound;
    if (verdict == store::Verdict::release || (verdict == store::Verdict::keep_logs && !keeps_logs)) {
        context_.database.erase(key);
        held_.erase(found);
    } else if (verdict == store::Verdict::keep_logs) {
        save(key, {found->second.pin, found->second.logs, {}, next_review});
    }
}

void Keeper::mend(const HoldCopy& copy) {
    const std::string key = copy.key();
    // Its holds on that pin for any other content are of tries that came to nothing.
    const std::string of_pin =
        store::key(LocalKey::hold, copy.pin.job.batch, copy.pin.job.proc, copy.pin.number);
    for (auto other = held_.lower_bound(of_pin); other != held_.end() && other->first.starts_with(of_pin);
         ++other) {
        if (other->first != key) other->second.doubts = 0;
    }
    if (!being_mended_.insert(copy.pin).second) return;

    const auto done = [this, pin = copy.pin](bool progress) {
        being_mended_.erase(pin);
        if (progress && being_mended_.empty()) context_.timers.after(soon, [this] { review(); });
    };
    const std::uint64_t doubts = held_.contains(key) ? held_.at(key).doubts : 0;
    hold(copy, [=, this](const Result<Done>& here) {
        if (!here && here.error().code != files_lost) return done(false);
        const auto dispel = [=, this] {
            if (const auto held = held_.find(key); held != held_.end())
                held->second.doubts -= std::min(doubts, held->second.doubts);
        };
        if (!here) {
            dispel();
            return done(false);
        }
        check_holders(copy, doubts > 0 ? copy.set.holders : std::vector<NodeId>{}, [=, this](bool all_sound) {
            if (all_sound) dispel();
            add_holder(copy, [=](bool added) { done(added || (all_sound && doubts > 0)); });
        });
    });
}

// Asking a peer to hold what it holds already costs it little.
void Keeper::check_holders(const HoldCopy& copy, std::vector<NodeId> unchecked,
                           const std::function<void(bool)>& then) {
    const View& view = context_.view;
    std::erase_if(unchecked, [&](NodeId holder) {
        return holder == context_.self || view.roster().has_departed(holder);
    });
    if (unchecked.empty()) return then(true);
    const NodeId holder = unchecked.back();
    unchecked.pop_back();
    const auto go_on = [=, this](NodeId sound) {
        check_holders(copy, unchecked, [=](bool others) { then(others && sound != no_node); });
    };
    view.alive(holder) ? copy_to({holder}, with_self(copy), go_on)
                       : go_on(view.lost(holder) ? holder : no_node);
}

void Keeper::add_holder(const HoldCopy& copy, const std::function<void(bool)>& then) {
    copy_to(next_holders(context_.view, copy.set.holders), with_self(copy),
            [this, then, pin = copy.pin](NodeId peer) {
                if (peer == no_node) return then(false);
                context_.coordinator.ask(Propose{store::AddHolder{pin, peer}},
                                         [then](const Result<Propose::Reply>& reply) { then(bool(reply)); });
            });
}

// This node may hold files that the log does not know it to, and be their only source.
Keeper::HoldCopy Keeper::with_self(HoldCopy copy) const {
    if (std::ranges::count(copy.set.holders, context_.self) == 0) copy.set.holders.push_back(context_.self);
    return copy;
}

}  // namespace grid::node
