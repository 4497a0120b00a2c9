#pragma once

#include "node/health/health.hpp"
#include "node/service/ops.hpp"

namespace grid::node {

// The requests that take a machine out of service, and put it back.
void serve_draining(Context& context, Health& health, Ops& ops);

}  // namespace grid::node
