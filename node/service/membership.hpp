#pragma once

#include "node/context.hpp"
#include "node/service/ops.hpp"

namespace grid::node {

// Invitations, and members' settings.
void serve_membership(Context& context, Ops& ops);

}  // namespace grid::node
