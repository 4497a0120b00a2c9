#pragma once

#include "node/context.hpp"
#include "node/coordinator/batches.hpp"
#include "node/coordinator/requests.hpp"

namespace grid::node {

// What the worker and the home had to say about an attempt's files.
std::string note_of(const store::Attempt& attempt);

// Empty unless the batch's results wait in the pool, though it had a folder to go to.
std::string whereabouts(store::BatchId id, const store::BatchRecord& batch);

using WaitReason = std::function<std::string(store::JobId)>;

// One page of job ads, in time and memory bounded by the page. Throws Error.
api::JobPage list_jobs(const ListJobs& request, Context& context, const store::Queue& queue, Batches& batches,
                       const WaitReason& wait_reason);

}  // namespace grid::node
