#pragma once

#include <cstdint>

namespace grid {

// A peer, as the first eight bytes of its public key. A wiped machine has a new key, and so a new id.
enum class NodeId : std::uint64_t {};
inline constexpr NodeId no_node{};

}  // namespace grid
