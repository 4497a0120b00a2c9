// Real Memberships on a pretend network. Each knows the whole pool, so 5,000 take about 4 GB.
#include <fmt/format.h>

#include <deque>
#include <map>
#include <random>

#include "base/codec.hpp"
#include "gossip/membership.hpp"
#include "tests/bench/measures.hpp"

namespace grid::bench {
namespace {

using namespace gossip;

constexpr Millis hop = 10ms, settling = 15s, measured = 3min;
// Rounded up from real nodes: grid's envelope, CURVE, the packet and its acknowledgement; a connection's
// handshake; and an advert, which is kept short here to save memory.
constexpr std::size_t bytes_per_message = 220, bytes_per_connection = 2000, bytes_per_advert = 1000;
constexpr Millis connection_lasts = 1min;

class GossipingPool {
public:
    explicit GossipingPool(std::size_t size) : nodes_(size) {
        std::vector<NodeId> roster;
        Message everyone{Sync{}};
        Adverts adverts;
        for (std::size_t i = 0; i < size; ++i) {
            everyone.rumours.push_back(
                {.node = roster.emplace_back(id(i)), .incarnation = 1, .advert_version = 2});
            adverts.adverts.push_back({id(i), 2, "first"});
        }
        for (std::size_t i = 0; i < size; ++i) {
            Peer& node = nodes_[i];
            node.pool = this;
            node.self = id(i);
            node.membership = std::make_unique<Membership>(id(i), 1, node, random_(), now_);
            node.membership->set_advert("first");
            node.membership->set_roster(roster, now_);
            // As if a peer had answered its first greeting.
            for (const Message& answer : {everyone, Message{adverts}})
                node.membership->receive(id((i + 1) % size), answer, now_);
            node.membership->tick(now_);
            in_flight_.clear();
        }
    }

    // The first tenth are desktops. Each changes its state once an hour.
    void run_for(Millis duration) {
        const Millis change_period = Millis{1h} / (std::ssize(nodes_) / 10);
        const auto phases = static_cast<std::size_t>(Membership::tick_period / hop);
        for (const Millis end = now_ + duration; now_ < end; now_ += hop) {
            for (const Packet& packet : std::exchange(in_flight_, {}))
                at(packet.to).membership->receive(packet.from, packet.message, now_);
            for (auto i = static_cast<std::size_t>(now_ / hop) % phases; i < nodes_.size(); i += phases)
                nodes_[i].membership->tick(now_);
            if (now_ < next_change_) continue;
            next_change_ = now_ + change_period;
            const NodeId desktop = id(changes_.size() % (nodes_.size() / 10));
            changes_[desktop] = {now_, now_};
            at(desktop).membership->set_advert(std::to_string(now_.count()));
        }
    }

    void measure() {
        run_for(settling);
        for (Peer& node : nodes_) node.bytes_sent = 0;
        run_for(measured);
        std::vector<double> rates;
        rates.reserve(nodes_.size());
        for (const Peer& node : nodes_)
            rates.push_back(static_cast<double>(node.bytes_sent) / static_cast<double>(measured.count()));
        std::ranges::sort(rates);
        next_change_ = Millis::max();
        run_for(5s);
        Millis slowest{};
        for (const auto& [node, change] : changes_)
            slowest = std::max(
                slowest, (change.known_to == nodes_.size() ? change.last_heard_at : now_) - change.made_at);
        fmt::print(
            "median kB/s sent by a node: {:.2f}\nthe most: {:.2f}\nslowest change to reach all, s: "
            "{:.2f}\nfalse deaths: {}\n",
            rates[rates.size() / 2], rates.back(), static_cast<double>(slowest.count()) / 1000, deaths_);
    }

private:
    struct Packet {
        NodeId from, to;
        Message message;
    };
    struct Change {
        Millis made_at, last_heard_at;
        std::size_t known_to = 0;
    };
    struct Peer : Membership::Host {
        void send(NodeId to, Message message) override {
            const auto* adverts = std::get_if<Adverts>(&message.body);
            bytes_sent += encode(message).size() + bytes_per_message +
                          (adverts != nullptr ? adverts->adverts.size() * bytes_per_advert : 0);
            if (std::exchange(connected_until[to], pool->now_ + connection_lasts) <= pool->now_)
                bytes_sent += bytes_per_connection;
            pool->in_flight_.push_back({self, to, std::move(message)});
        }
        void changed(NodeId node) override {
            if (membership->find(node)->liveness == Liveness::down) ++pool->deaths_;
            if (const auto change = pool->changes_.find(node); change != pool->changes_.end()) {
                ++change->second.known_to;
                change->second.last_heard_at = pool->now_;
            }
        }
        void heard(NodeId, Hint) override {}

        GossipingPool* pool = nullptr;
        NodeId self = no_node;
        std::unique_ptr<Membership> membership;
        std::map<NodeId, Millis> connected_until;
        std::size_t bytes_sent = 0;
    };

    // As long as real ones when encoded.
    static NodeId id(std::size_t index) { return NodeId{(index + 1) << 40U}; }
    Peer& at(NodeId node) { return nodes_[(static_cast<std::uint64_t>(node) >> 40U) - 1]; }

    std::deque<Peer> nodes_;
    std::mt19937_64 random_{1};
    Millis now_{}, next_change_ = settling;
    std::vector<Packet> in_flight_;
    std::map<NodeId, Change> changes_;
    std::size_t deaths_ = 0;
};

}  // namespace

void simulate_gossip(std::size_t nodes) { GossipingPool(nodes).measure(); }

}  // namespace grid::bench
