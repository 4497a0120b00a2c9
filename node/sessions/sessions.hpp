#pragma once

#include "node/service/ops.hpp"
#include "node/service/queries.hpp"

namespace grid::node {

// Answers the API's ops for shells and forwarded ports. It keeps nothing: a session's name holds the job's
// machine, and that machine the session.
void serve_sessions(Context& context, Queries& queries, Ops& ops);

}  // namespace grid::node
