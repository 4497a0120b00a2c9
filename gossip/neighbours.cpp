#include "gossip/neighbours.hpp"

#include <algorithm>

namespace grid::gossip {
namespace {

constexpr std::uint64_t rings = 8;

}  // namespace

std::uint64_t mix(std::uint64_t value) {
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

std::set<NodeId> neighbours_of(NodeId self, const std::vector<NodeId>& others) {
    if (others.size() <= max_full_mesh) return {others.begin(), others.end()};
    std::set<NodeId> chosen;
    for (std::uint64_t ring = 1; ring <= rings; ++ring) {
        const auto place = [salt = mix(ring)](NodeId node) {
            return mix(static_cast<std::uint64_t>(node) ^ salt);
        };
        // The subtraction wraps round, as the ring does.
        const auto [after, before] = std::ranges::minmax(
            others, {}, [&, own = place(self)](NodeId node) { return place(node) - own; });
        chosen.insert({after, before});
    }
    return chosen;
}

}  // namespace grid::gossip
