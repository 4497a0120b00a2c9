#pragma once

// A DAG is a job in the queue that no machine runs, and a process on its home that submits its nodes.

#include <optional>
#include "job/dag/dag.hpp"
#include "job/ids.hpp"
#include "node/api/client.hpp"

namespace grid::cli::condor {

struct DagOptions {
    std::string file;  // as typed, from the current folder
    bool force = false;
    std::uint64_t max_jobs = 0;  // 0 for any number
    std::int64_t depth = 0;      // of a sub-DAG
    job::Attributes attributes;
    std::string key;
};

// The attributes of that job, besides job::attribute::dag.
inline constexpr const char *dag_max_jobs = "GridDagMaxJobs", *dag_depth = "GridDagDepth",
                            *dag_force = "GridDagForce";

// Checks the file, and queues its job. Throws Error.
job::BatchId queue_dag(api::Client& client, const DagOptions& options);

// Follows the DAG of that batch, from wherever it had got to. Returns 0 once it needs no more.
int manage_dag(job::BatchId id);

}  // namespace grid::cli::condor
