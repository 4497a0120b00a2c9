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
    void carry(NodeId from, NodeId to, const std::function<void()>& arrive) {
        if (cuts_.contains({from, to}) || world_.chance(weather.lost)) return;
        for (int copies = world_.chance(weather.repeated) ? 2 : 1; copies > 0; --copies) {
            const Millis longest = world_.chance(weather.late) ? weather.longest_delay : 3ms;
            world_.after(world_.between(1ms, longest), arrive);
        }
    }

    // In one direction. Cuts add up, and each is mended by itself.
    void cut(NodeId from, NodeId to, Millis duration) {
        world_.after(duration, [this, cut = cuts_.insert({from, to})] { cuts_.erase(cut); });
    }

    Weather weather;

private:
    World& world_;
    std::multiset<std::pair<NodeId, NodeId>> cuts_;
};

}  // namespace grid::sim
