#pragma once

#include "node/context.hpp"
#include "node/coordinator/batches.hpp"
#include "node/coordinator/requests.hpp"
#include "node/coordinator/scheduler.hpp"

namespace grid::node {

// What the worker and the home had to say about an attempt's files.
std::string note_of(const store::Attempt& attempt);

// One page of job ads, in time and memory bounded by the page. Throws Error.
api::JobPage list_jobs(const ListJobs& request, Context& context, const store::Queue& queue, Batches& batches,
                       Scheduler& scheduler);

}  // namespace grid::node
