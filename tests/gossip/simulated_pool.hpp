#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <vector>

#include "base/codec.hpp"
#include "gossip/membership.hpp"

namespace grid::gossip {

// Real Memberships on a seeded network that delays, reorders and loses messages. Node i has the id i + 1.
class SimulatedPool {
public:
    struct Node : Membership::Host {
        void send(NodeId to, Message message) override {
            pool->post(index, index_of(to), std::move(message));
        }
        void changed(NodeId node) override {
            const Peer& peer = *membership->find(node);
            told[node] = peer;
            if (peer.liveness == Liveness::down && pool->nodes[index_of(node)].membership)
                ++pool->false_deaths;
        }
        void heard(NodeId, Hint heard) override {
            if (heard.term > hint.term) membership->set_hint(hint = heard);
        }

        SimulatedPool* pool = nullptr;
        std::size_t index = 0;
        std::unique_ptr<Membership> membership;  // null while the node is dead
        std::uint64_t starts = 0;
        std::map<NodeId, Peer> told;  // what the host knows if it relies on changed() alone
        Hint hint;
        Millis next_tick{};
        Millis stalled_until{};
        int side = 0;  // of a partition
    };

    // Returns once all know each other, and have gone quiet.
    SimulatedPool(std::size_t size, std::uint64_t seed) : nodes(size), random_(seed) {
        for (std::size_t i = 0; i < size; ++i) roster.push_back(id(i));
        for (std::size_t i = 0; i < size; ++i) start(i, "first");
        run_for(3s);
    }

    static NodeId id(std::size_t index) { return NodeId{index + 1}; }
    static std::size_t index_of(NodeId node) { return static_cast<std::size_t>(node) - 1; }

    void start(std::size_t index, const Bytes& advert) {
        Node& node = nodes[index];
        node.pool = this;
        node.index = index;
        node.told.clear();
        node.next_tick = now_ + Millis(random_() % 50);
        node.membership = std::make_unique<Membership>(id(index), ++node.starts << 32, node, random_(), now_);
        node.membership->set_advert(advert);
        node.membership->set_roster(roster, now_);
    }
    void kill(std::size_t index) { nodes[index].membership.reset(); }
    Membership& operator[](std::size_t index) { return *nodes[index].membership; }
    Millis now() const { return now_; }

    // Whether each running node has been told this about the subject.
    bool all_see(std::size_t subject, Liveness liveness, const Bytes& advert = "first") const {
        return std::ranges::all_of(nodes, [&](const Node& node) {
            const auto peer = node.told.find(id(subject));
            if (!node.membership) return true;
            return peer != node.told.end() && peer->second.liveness == liveness &&
                   peer->second.advert == advert;
        });
    }
    bool all_see_all_alive(const Bytes& advert = "first") const {
        return std::ranges::all_of(
            roster, [&](NodeId node) { return all_see(index_of(node), Liveness::alive, advert); });
    }

    bool within(Millis limit, const std::function<bool()>& condition) {
        for (const Millis end = now_ + limit; now_ < end && !condition();) run_for(Membership::tick_period);
        return condition();
    }
    void run_for(Millis duration) {
        for (const Millis end = now_ + duration; now_ < end; now_ += step) {
            deliver();
            for (Node& node : nodes) {
                if (!node.membership || now_ < node.next_tick || now_ < node.stalled_until) continue;
                node.next_tick = now_ + Membership::tick_period;
                node.membership->tick(now_);
            }
        }
    }

    std::deque<Node> nodes;
    std::vector<NodeId> roster;
    unsigned loss_percent = 0;
    std::set<std::pair<std::size_t, std::size_t>> cut;  // from, to
    int false_deaths = 0;
    bool measures = false;  // sends each message through the codec, which is slower
    std::size_t bytes_sent = 0;
    std::size_t largest_message = 0;

private:
    static constexpr Millis step = 5ms;

    struct Packet {
        std::size_t from;
        std::size_t to;
        Message message;
    };

    void post(std::size_t from, std::size_t to, Message message) {
        if (measures) {
            const std::string bytes = encode(message);
            bytes_sent += bytes.size();
            largest_message = std::max(largest_message, bytes.size());
            message = decode<Message>(bytes);
        }
        if (random_() % 100 < loss_percent || nodes[from].side != nodes[to].side || cut.contains({from, to}))
            return;
        in_flight_.emplace(now_ + Millis(1 + random_() % 10), Packet{from, to, std::move(message)});
    }

    void deliver() {
        while (!in_flight_.empty() && in_flight_.begin()->first <= now_) {
            Packet packet = std::move(in_flight_.extract(in_flight_.begin()).mapped());
            const Node& node = nodes[packet.to];
            if (now_ < node.stalled_until) {
                in_flight_.emplace(node.stalled_until + step, std::move(packet));  // after its first tick
            } else if (node.membership) {
                node.membership->receive(id(packet.from), packet.message, now_);
            }
        }
    }

    std::mt19937_64 random_;
    Millis now_ = 1h;
    std::multimap<Millis, Packet> in_flight_;
};

}  // namespace grid::gossip
