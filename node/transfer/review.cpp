// How the Keeper releases the holds that the log no longer needs, and repairs those that lack a copy.

#include "node/coordinator/requests.hpp"
#include "node/transfer/holders.hpp"
#include "node/transfer/keeper.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

// Logs are kept for weeks, and there are many.
constexpr Millis logs_review_period = 6h;
// A retry makes its inputs worth mending again.
constexpr Millis resting_review_period = 1min;
constexpr std::size_t reviewed_at_once = 2000;
// Lets several causes share one review.
constexpr Millis soon = 200ms;

}  // namespace

void Keeper::doubt_all() {
    for (auto& held : held_) ++held.second.doubts;
    expect_mending();
}

void Keeper::on_peer(NodeId node) {
    const Advert* advert = context_.view.advert(node);
    const bool refilled =
        advert != nullptr && std::exchange(refills_[node], advert->refills) != advert->refills;
    if (refilled || (context_.view.alive(node) && unchecked_.erase(node) != 0)) doubt_all();
    if (context_.view.roster().has_departed(node)) expect_mending();
}

void Keeper::expect_mending() {
    mending_ = found_in_round_ = !held_.empty();
    review_soon();
}

void Keeper::review_soon() {
    if (std::exchange(review_due_, true)) return;
    context_.timers.after(soon, [this] {
        review_due_ = false;
        review();
    });
}

void Keeper::review() {
    if (reviewing_) return;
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

    reviewing_ = true;
    context_.coordinator.ask(request, [=, this](Result<ReviewPins::Reply> reply) {
        reviewing_ = false;
        if (!reply || reply->verdicts.size() != keys.size()) return;
        for (std::size_t i = 0; i < keys.size(); ++i) settle(keys[i], reply->verdicts[i], wall);
        if (!reply->to_mend.empty()) mending_ = found_in_round_ = true;
        for (const auto& [pin, set] : reply->to_mend) mend({pin, set});
        if (ends_round) end_round();
        // A slow round costs the coordinator less, and is enough while there is nothing to release or mend.
        const bool busy =
            mending_ || std::ranges::count(reply->verdicts, store::Verdict::keep) < std::ssize(keys);
        if (!ends_round && busy) review_soon();
    });
}

void Keeper::settle(const std::string& key, store::Verdict verdict, Millis wall) {
    using store::Verdict;
    const auto found = held_.find(key);
    if (found == held_.end()) return;
    Held& held = found->second;
    const bool rested = std::exchange(held.resting, verdict == Verdict::keep_for_retry);
    // What is kept after its delivery counts against no quota, so it gives way on a full disk.
    const bool has_room = context_.storage.state() == DiskState::sound;
    if (verdict == Verdict::keep_logs && has_room && !held.logs.empty()) {
        save(key, {held.pin, held.logs, {}, wall + logs_review_period});
    } else if (verdict == Verdict::keep_for_retry && has_room) {
        held.review_at = wall + resting_review_period;
    } else if (verdict != Verdict::keep && verdict != Verdict::copy_again) {
        context_.database.erase(key);
        held_.erase(found);
    } else if (rested) {
        ++held.doubts;  // another holder may have given way meanwhile
        expect_mending();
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
        if (progress && being_mended_.empty()) review_soon();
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
        check_holders(copy, doubts > 0 ? copy.set.holders : std::vector<NodeId>{},
                      [=, this](const std::vector<NodeId>& failed) {
                          if (failed.empty()) dispel();
                          add_holder(copy, failed,
                                     [=](bool added) { done(added || (failed.empty() && doubts > 0)); });
                      });
    });
}

// Asking a peer to hold what it holds already costs it little.
void Keeper::check_holders(const HoldCopy& copy, std::vector<NodeId> unchecked,
                           const std::function<void(std::vector<NodeId>)>& then) {
    const View& view = context_.view;
    std::erase_if(unchecked, [&](NodeId holder) {
        if (!view.alive(holder) && !view.roster().has_departed(holder)) unchecked_.insert(holder);
        return holder == context_.self || !view.alive(holder);
    });
    if (unchecked.empty()) return then({});
    const NodeId holder = unchecked.back();
    unchecked.pop_back();
    copy_to({holder}, with_self(copy), [=, this](NodeId sound) {
        check_holders(copy, unchecked, [=](std::vector<NodeId> failed) {
            if (sound == no_node) failed.push_back(holder);
            then(std::move(failed));
        });
    });
}

void Keeper::add_holder(const HoldCopy& copy, const std::vector<NodeId>& failed,
                        const std::function<void(bool)>& then) {
    const auto has_failed = [&](NodeId node) { return std::ranges::count(failed, node) > 0; };
    std::vector<NodeId> sound = copy.set.holders;
    std::erase_if(sound, has_failed);
    std::vector<NodeId> peers = next_holders(context_.view, sound);
    std::erase_if(peers, has_failed);
    copy_to(std::move(peers), with_self(copy), [this, then, pin = copy.pin](NodeId peer) {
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
