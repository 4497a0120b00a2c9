#include "gossip/beliefs.hpp"

#include "gossip/lifeguard.hpp"
#include "gossip/neighbours.hpp"

namespace grid::gossip {
namespace {

// A rumour arrives from many peers at once, and one copy of its advert is enough.
constexpr Millis fetch_patience = 100ms;
// A suspect's refutation may have missed this node alone, so it asks four times before the end.
constexpr Millis warning_time = 1s;
constexpr Millis warning_period = 250ms;

// The digest is the exclusive or of these, so a change costs two of them.
std::uint64_t fingerprint(NodeId node, const Beliefs::Entry& entry) {
    if (entry.incarnation == 0) return 0;
    const std::uint64_t fate = entry.peer.left ? 2 : entry.peer.liveness == Liveness::down ? 1 : 0;
    return mix(mix(mix(mix(static_cast<std::uint64_t>(node)) + entry.incarnation) + entry.advert_version) +
               fate);
}

}  // namespace

void NewsQueue::add(NodeId node) {
    remove(node);
    times_told_[node] = 0;
    order_.emplace(0, node);
}

void NewsQueue::remove(NodeId node) {
    if (const auto old = times_told_.extract(node)) order_.erase({old.mapped(), node});
}

std::vector<NodeId> NewsQueue::take(std::size_t count, int limit) {
    std::vector<NodeId> nodes;
    while (nodes.size() < count && !order_.empty()) {
        nodes.push_back(order_.extract(order_.begin()).value().second);
    }
    for (const NodeId node : nodes) {
        const int times = ++times_told_.at(node);
        if (times < limit) {
            order_.emplace(times, node);
        } else {
            times_told_.erase(node);
        }
    }
    return nodes;
}

Beliefs::Beliefs(NodeId self, std::uint64_t incarnation) : self_(self) {
    incarnation = std::max<std::uint64_t>(incarnation, 1);
    add(self);
    believe(self, incarnation, Liveness::alive);
    changed_.clear();
}

const Beliefs::Entry* Beliefs::find(NodeId node) const {
    const auto found = entries_.find(node);
    return found == entries_.end() ? nullptr : &found->second;
}

Rumour Beliefs::rumour_of(NodeId node) const {
    const Entry& entry = entries_.at(node);
    Rumour rumour{node, entry.incarnation, entry.peer.liveness, entry.peer.left, entry.advert_version};
    if (const auto found = suspicions_.find(node); found != suspicions_.end()) {
        rumour.accusers = found->second.accusers;
    }
    return rumour;
}

void Beliefs::add(NodeId node) { entries_.try_emplace(node); }

void Beliefs::remove(NodeId node) {
    digest_ ^= fingerprint(node, entries_.at(node));
    leave_rotations(node);
    entries_.erase(node);
    suspicions_.erase(node);
    news_.remove(node);
    changed_.erase(node);
}

void Beliefs::advertise(Bytes advert) {
    const Entry& own = entries_.at(self_);
    if (advert == own.peer.advert) return;
    // Starting from the incarnation puts it above the versions of earlier runs.
    set_advert(self_, std::max(own.advert_version, own.incarnation) + 1, std::move(advert));
}

void Beliefs::leave() { believe(self_, entries_.at(self_).incarnation, Liveness::down, true); }

bool Beliefs::hear(const Rumour& rumour, Millis now, bool in_sync) {
    const auto found = entries_.find(rumour.node);
    if (found == entries_.end() || rumour.incarnation == 0) return false;
    Entry& entry = found->second;
    if (entry.incarnation == 0) entry.is_old_news = in_sync && is_large();
    const bool newer = rumour.incarnation > entry.incarnation;
    const bool current = rumour.incarnation >= entry.incarnation;
    const bool held_down = entry.peer.liveness == Liveness::down;

    if (rumour.liveness == Liveness::alive) {
        if (newer) believe(rumour.node, rumour.incarnation, Liveness::alive);
    } else if (rumour.left) {
        if (newer || (current && !entry.peer.left))
            believe(rumour.node, rumour.incarnation, Liveness::down, true);
    } else if (rumour.liveness == Liveness::down && (held_down || entry.incarnation == 0)) {
        if (newer) believe(rumour.node, rumour.incarnation, Liveness::down);
    } else if (newer || (current && !held_down)) {
        suspect(rumour, now);
    }

    entry.advert_offered = std::max(entry.advert_offered, rumour.advert_version);
    if (rumour.advert_version <= entry.advert_version || now < entry.next_fetch) return false;
    entry.next_fetch = now + fetch_patience;
    return true;
}

bool Beliefs::hear_of_self(const Rumour& rumour) {
    const Entry& own = entries_.at(self_);
    // Only an earlier run, whose count of starts was lost, can have gone further than this one.
    const bool from_earlier_run = rumour.incarnation > own.incarnation;
    const bool accusation = rumour.incarnation == own.incarnation && rumour.liveness != Liveness::alive;
    if (rumour.advert_version > own.advert_version)
        set_advert(self_, rumour.advert_version + 1, own.peer.advert);
    if (!from_earlier_run && !accusation) return false;
    believe(self_, rumour.incarnation + 1, Liveness::alive);
    return true;
}

void Beliefs::store(const Advert& advert) {
    const auto found = entries_.find(advert.node);
    if (found == entries_.end() || advert.node == self_ || advert.bytes.size() > max_advert_bytes) return;
    if (advert.version <= found->second.advert_version) return;
    found->second.next_fetch = {};
    set_advert(advert.node, advert.version, advert.bytes);
}

void Beliefs::accuse(NodeId node, Millis now) {
    hear({.node = node,
          .incarnation = entries_.at(node).incarnation,
          .liveness = Liveness::suspect,
          .accusers = {self_}},
         now);
}

void Beliefs::declare_down(NodeId node) { believe(node, entries_.at(node).incarnation, Liveness::down); }

std::vector<NodeId> Beliefs::review_suspects(Millis now) {
    std::vector<NodeId> expired;
    std::vector<NodeId> to_warn;
    for (auto& [node, suspicion] : suspicions_) {
        const std::size_t confirmations = std::max<std::size_t>(suspicion.accusers.size(), 1) - 1;
        const Millis deadline = suspicion.since + suspicion_timeout(entries_.size(), confirmations,
                                                                    suspicion.confirmations_expected);
        if (now >= deadline) {
            expired.push_back(node);
        } else if (now >= std::max(deadline - warning_time, suspicion.next_warning)) {
            suspicion.next_warning = now + warning_period;
            to_warn.push_back(node);
        }
    }
    for (const NodeId node : expired) declare_down(node);
    return to_warn;
}

std::vector<NodeId> Beliefs::take_news(std::size_t count) {
    return news_.take(count, times_to_tell(entries_.size()));
}

// Unlike in SWIM, word of a death only confirms a suspicion. When a partition heals, each side brings word
// of the other's death, and the living must get their chance to refute it.
void Beliefs::suspect(const Rumour& rumour, Millis now) {
    if (rumour.incarnation > entries_.at(rumour.node).incarnation || !suspicions_.contains(rumour.node)) {
        believe(rumour.node, rumour.incarnation, Liveness::suspect);
        const std::size_t witnesses = to_probe.size() - 1;
        suspicions_[rumour.node] = {.since = now,
                                    .confirmations_expected = std::min(witnesses, max_confirmations)};
    }
    Suspicion& suspicion = suspicions_.at(rumour.node);
    if (rumour.liveness == Liveness::down) suspicion.confirmations_expected = 0;
    for (const NodeId accuser : rumour.accusers) {
        if (suspicion.accusers.size() > max_confirmations) break;
        if (std::ranges::count(suspicion.accusers, accuser) != 0) continue;
        suspicion.accusers.push_back(accuser);
        news_.add(rumour.node);
    }
}

void Beliefs::believe(NodeId node, std::uint64_t incarnation, Liveness liveness, bool left) {
    Entry& entry = entries_.at(node);
    const bool is_news = incarnation != 0 && (entry.incarnation != 0 || !entry.is_old_news);
    const bool moves =
        entry.incarnation == 0 || (entry.peer.liveness == Liveness::down) != (liveness == Liveness::down);
    if (entry.peer.liveness != liveness || entry.peer.left != left) changed_.insert(node);
    if (moves) leave_rotations(node);

    digest_ ^= fingerprint(node, entry);
    entry.incarnation = incarnation;
    entry.peer.liveness = liveness;
    entry.peer.left = left;
    digest_ ^= fingerprint(node, entry);

    if (moves) enter_rotations(node);
    suspicions_.erase(node);
    if (is_news) news_.add(node);
}

void Beliefs::set_advert(NodeId node, std::uint64_t version, Bytes advert) {
    Entry& entry = entries_.at(node);
    if (entry.peer.advert != advert) changed_.insert(node);
    digest_ ^= fingerprint(node, entry);
    entry.advert_version = version;
    entry.peer.advert = std::move(advert);
    digest_ ^= fingerprint(node, entry);
    if (entry.incarnation != 0 && !std::exchange(entry.is_old_news, false)) news_.add(node);
}

void Beliefs::enter_rotations(NodeId node) {
    if (node == self_) return;
    if (entries_.at(node).peer.liveness == Liveness::down) {
        to_retry.add(node);
    } else if (to_tell.size() < max_full_mesh) {
        to_probe.add(node);
        to_tell.add(node);
    }
}

bool Beliefs::is_large() const { return entries_.size() > max_full_mesh + 1; }

void Beliefs::review_neighbours() {
    if (!std::exchange(neighbours_stale_, false)) return;
    std::vector<NodeId> living;
    for (const auto& [node, entry] : entries_) {
        if (node != self_ && entry.incarnation != 0 && entry.peer.liveness != Liveness::down)
            living.push_back(node);
    }
    const std::set<NodeId> neighbours = neighbours_of(self_, living);
    to_probe.assign(neighbours);
    to_tell.assign(neighbours);
}

void Beliefs::leave_rotations(NodeId node) {
    neighbours_stale_ = true;
    for (Rotation* rotation : {&to_probe, &to_tell, &to_retry}) rotation->remove(node);
}

}  // namespace grid::gossip
