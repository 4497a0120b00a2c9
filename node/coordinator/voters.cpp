#include "node/coordinator/voters.hpp"

#include <algorithm>

namespace grid::node {

std::optional<store::raft::Config> next_config(const store::raft::Config& current, NodeId leader,
                                               const std::vector<Candidate>& nodes) {
    store::raft::Config next = current;
    std::vector<NodeId> lost_voters, ready_standbys;
    for (const Candidate& node : nodes) {
        if (current.voters.contains(node.id) && node.gone) lost_voters.push_back(node.id);
        if (!current.learners.contains(node.id)) continue;
        if (node.gone) next.learners.erase(node.id);
        if (node.staying && node.caught_up) ready_standbys.push_back(node.id);
    }

    // An even number is halfway through growing or replacing.
    const bool halfway = current.voters.size() % 2 == 0;
    const bool can_grow = current.voters.size() < max_voters && ready_standbys.size() >= (halfway ? 1 : 2);
    if (halfway && !lost_voters.empty()) {
        next.voters.erase(lost_voters.front());
    } else if (can_grow || (!halfway && !lost_voters.empty() && !ready_standbys.empty())) {
        next.voters.insert(ready_standbys.front());
        next.learners.erase(ready_standbys.front());
    } else {
        for (const Candidate& node : nodes) {
            if (node.staying && !next.contains(node.id) && next.learners.size() < max_standbys)
                next.learners.insert(node.id);
        }
        // The other half fell through. An even number survives no more than the odd one below it.
        if (halfway && (next.learners.empty() || current.voters.size() > max_voters)) {
            const NodeId spare =
                *std::ranges::find_if(current.voters, [&](NodeId voter) { return voter != leader; });
            next.voters.erase(spare);
            if (next.learners.size() < max_standbys) next.learners.insert(spare);
        }
    }
    return next == current ? std::nullopt : std::optional(next);
}

}  // namespace grid::node
