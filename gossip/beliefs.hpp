#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "gossip/membership.hpp"
#include "gossip/rotation.hpp"

namespace grid::gossip {

// The nodes that there is news of, least told first.
class NewsQueue {
public:
    bool empty() const { return order_.empty(); }
    void add(NodeId node);
    void remove(NodeId node);
    // Counts these as told once more, and forgets those told `limit` times.
    std::vector<NodeId> take(std::size_t count, int limit);

private:
    std::map<NodeId, int> times_told_;
    std::set<std::pair<int, NodeId>> order_;
};

// What one node believes about each node of the roster, and the rules by which rumours change that.
class Beliefs {
public:
    struct Entry {
        Peer peer;
        std::uint64_t incarnation = 0;     // 0 until heard of; such an entry is never told to others
        std::uint64_t advert_version = 0;  // of peer.advert
        std::uint64_t advert_offered = 0;  // the newest that any rumour has named
        Millis next_fetch{};
        bool is_old_news = false;  // first heard of in a sync, so the pool knows it already
    };

    Beliefs(NodeId self, std::uint64_t incarnation);

    const std::map<NodeId, Entry>& entries() const { return entries_; }
    const Entry* find(NodeId node) const;
    Rumour rumour_of(NodeId node) const;
    // Equal on two nodes that have nothing to tell each other.
    std::uint64_t digest() const { return digest_; }

    void add(NodeId node);
    void remove(NodeId node);
    void advertise(Bytes advert);
    void leave();

    // Of another node. True if the teller should now be asked for that node's advert.
    bool hear(const Rumour& rumour, Millis now, bool in_sync = false);
    // Of this node. True if it had to be refuted.
    bool hear_of_self(const Rumour& rumour);
    void store(const Advert& advert);
    // This node's own probe failed.
    void accuse(NodeId node, Millis now);
    void declare_down(NodeId node);
    // Declares down the suspects whose time is up. Returns those that are due a last direct warning.
    std::vector<NodeId> review_suspects(Millis now);

    bool has_news() const { return !news_.empty(); }
    std::vector<NodeId> take_news(std::size_t count);
    std::set<NodeId> take_changed() { return std::exchange(changed_, {}); }

    // Some nodes are not neighbours.
    bool is_large() const;
    void review_neighbours();

    // The first two hold the neighbours, which are among those that have been heard of and are not down.
    Rotation to_probe;
    Rotation to_tell;
    Rotation to_retry;  // those that are down

private:
    struct Suspicion {
        Millis since{};
        std::size_t confirmations_expected = 0;
        std::vector<NodeId> accusers;
        Millis next_warning{};
    };

    void believe(NodeId node, std::uint64_t incarnation, Liveness liveness, bool left = false);
    void suspect(const Rumour& rumour, Millis now);
    void set_advert(NodeId node, std::uint64_t version, Bytes advert);
    void enter_rotations(NodeId node);
    void leave_rotations(NodeId node);

    NodeId self_;
    std::map<NodeId, Entry> entries_;
    std::map<NodeId, Suspicion> suspicions_;
    NewsQueue news_;
    std::set<NodeId> changed_;
    std::uint64_t digest_ = 0;
    bool neighbours_stale_ = false;
};

}  // namespace grid::gossip
