#pragma once

#include "node/view.hpp"

namespace grid::node {

// The best few peers to take another copy of files that `holders` have. Empty if none would help: pinned
// files need two copies on machines that are not lost, one of them always on.
std::vector<NodeId> next_holders(const View& view, const std::vector<NodeId>& holders,
                                 NodeId preferred = no_node);

}  // namespace grid::node
