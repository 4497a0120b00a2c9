#pragma once

#include "store/queue/entry.hpp"

namespace grid::node {

// Throws Error unless that member may propose the command. A limited one may act only for itself, its users
// and the attempts that it was given.
void check_proposer(const store::Roster& roster, const store::Table& state, NodeId from,
                    const store::Command& command);

}  // namespace grid::node
