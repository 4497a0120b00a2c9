#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/raft/messages.hpp"

namespace grid::node {

inline constexpr std::size_t max_voters = 5;
inline constexpr std::size_t max_standbys = 2;

struct Candidate {
    NodeId id = no_node;
    bool fit = false;        // alive, sound, and not about to stop
    bool gone = false;       // stopping, stopped, short of disk, or down for long
    bool caught_up = false;  // with the log
    bool votes = false;      // it could, now
    bool known = true;       // the next two are
    bool always_on = true;
    std::string zone;  // if empty, one of its own
};

// The next single step towards one, three or five voters and two standbys; empty if there is none to take
// now. Voters are always-on machines, unless there are none, and are spread over zones. How many there
// should be does not depend on who is up: one that is gone loses its vote only to a successor, so the pool
// never hides a loss. A voter that is not among `nodes` is leaving the pool.
std::optional<store::raft::Config> next_config(const store::raft::Config& current, NodeId leader,
                                               const std::vector<Candidate>& nodes);

}  // namespace grid::node
