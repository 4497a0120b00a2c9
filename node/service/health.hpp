#pragma once

#include "node/view.hpp"

namespace grid::node {

// Adds what gossip knows even with no coordinator: versions, zones, and what the pool can survive.
void add_health(api::Status::Reply& status, const View& view);

}  // namespace grid::node
