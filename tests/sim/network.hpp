#pragma once

#include <set>

#include "base/node_id.hpp"
#include "tests/sim/world.hpp"

namespace grid::sim {

// Loses, repeats, delays and so reorders messages.
class Network {
public:
    struct Weather {
        std::uint64_t lost = 0, repeated = 0, late = 0;  // in percent
        Millis longest_delay{};                          // of a late one
    };

    explicit Network(World& world) : world_(world) {}

    // Calls `arrive` later, any number of times.
    void carry(NodeId from, NodeId to, std::function<void()> arrive) {
        if (cuts_.contains({from, to}) || world_.chance(weather.lost)) return;
        if (world_.chance(weather.repeated)) world_.after(delay(), arrive);
        world_.after(delay(), std::move(arrive));
    }

    // In one direction. Cuts add up, and each is mended by itself.
    void cut(NodeId from, NodeId to, Millis duration) {
        world_.after(duration, [this, cut = cuts_.insert({from, to})] { cuts_.erase(cut); });
    }

    Weather weather;

private:
    Millis delay() { return world_.between(1ms, world_.chance(weather.late) ? weather.longest_delay : 3ms); }

    World& world_;
    std::multiset<std::pair<NodeId, NodeId>> cuts_;
};

}  // namespace grid::sim
