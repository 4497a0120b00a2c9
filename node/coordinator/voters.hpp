#pragma once

#include <optional>
#include <vector>

#include "store/raft/messages.hpp"

namespace grid::node {

inline constexpr std::size_t max_voters = 5;
inline constexpr std::size_t max_standbys = 2;

struct Candidate {
    NodeId id = no_node;
    bool staying = false;    // alive, and not about to stop
    bool gone = false;       // stopping, stopped, or down for long
    bool caught_up = false;  // with the log
};

// The next single step towards one, three or five live voters and two standbys; empty if there is none
// to take now. A voter that is gone loses its vote only to a successor, so the pool never hides a loss.
std::optional<store::raft::Config> next_config(const store::raft::Config& current, NodeId leader,
                                               const std::vector<Candidate>& nodes);

}  // namespace grid::node
