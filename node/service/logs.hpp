#pragma once

#include "node/service/queries.hpp"
#include "node/transfer/transfer.hpp"

namespace grid::node {

// A page of a job's stdout or stderr: from its worker, until the log has its result or its logs. Throws
// Error.
void read_logs(Context& context, Queries& queries, Transfer& transfer, const store::Caller& caller,
               const api::Logs& request, const Then<api::Logs::Reply>& then);

}  // namespace grid::node
