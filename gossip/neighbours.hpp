#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "base/node_id.hpp"

namespace grid::gossip {

// Up to this many others are all neighbours.
inline constexpr std::size_t max_full_mesh = 24;

// The finaliser of SplitMix64.
std::uint64_t mix(std::uint64_t value);

// Those of `others` that `self` probes and tells news. In a large pool they are the nodes on either side of
// it in several shuffled rings, as in Rapid (Suresh and others, 2018). So the choice is mutual, changes
// little as nodes come and go, and needs few connections, each of which costs a handshake.
std::set<NodeId> neighbours_of(NodeId self, const std::vector<NodeId>& others);

}  // namespace grid::gossip
