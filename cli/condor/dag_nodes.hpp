#pragma once

// The steps of a DAG's nodes: their scripts and their jobs. Each function may throw Error.

#include <sys/types.h>
#include "cli/condor/jobs.hpp"
#include "job/dag/progress.hpp"

namespace grid::cli::condor {

struct DagTry {
    const classad::Ad& dag;  // the job that stands for it
    const job::dag::Node& node;
    job::dag::Progress::State state;
    job::BatchId batch = 0;  // of its job, once that has ended
};

// Starts its PRE or POST script, whichever is due.
pid_t start_script(const DagTry& attempt);
// A script's or a job's result as DAGMan counts it: the status, or minus the signal.
int result_of_script(int wait_status);
int result_of_jobs(api::Client& client, job::BatchId batch);

// The batch that an earlier process of this run queued for the try, if any.
std::optional<job::BatchId> find_queued(api::Client& client, const DagTry& attempt);
// Reads its file and its inputs now.
job::BatchId queue_node(api::Client& client, const DagTry& attempt);

// DAGMan's results for a job that could not be submitted, and for one that was removed.
inline constexpr int not_submitted = -1001, was_removed = -1002;

}  // namespace grid::cli::condor
