#pragma once

// The API's messages that sum up and explain. Times are seconds since 1970, and durations are in seconds.

#include "node/api/messages.hpp"

namespace grid::api {

struct BatchSummary {
    job::BatchId cluster = 0;
    std::string owner;
    std::string person;  // a name, or a folder
    std::string name;    // JobBatchName, or else the first job's command line
    std::int64_t submitted = 0;
    job::Proc jobs = 0, idle = 0, running = 0, held = 0, removed = 0, succeeded = 0, failed = 0;
    std::string reason;  // why its first held job is held, or else why its first idle one waits
    std::optional<double> starts_in, ends_in;  // estimates, for its next job and for its last
    GRID_FIELDS(cluster, owner, person, name, submitted, jobs, idle, running, held, removed, succeeded,
                failed, reason, starts_in, ends_in)
};

// The batches of the named ids, finished or not; or else the caller's unfinished ones. In order of number.
struct Batches {
    static constexpr std::string_view op = "batches";
    std::vector<std::string> ids;
    bool all_users = false;
    std::string after;
    GRID_FIELDS(ids, all_users, after)
    struct Reply {
        std::vector<BatchSummary> batches;
        std::string next;  // if not empty, ask again with this as `after`
        std::string warning;
        GRID_FIELDS(batches, next, warning)
    };
};

// A clause of a job's requirements, one of its requests, or a state of machines such as "is down".
struct Hurdle {
    std::string what;
    std::uint32_t rules_out = 0;  // machines, by itself
    std::uint32_t leaves = 0;     // machines that pass this and all before it
    GRID_FIELDS(what, rules_out, leaves)
};

// Someone whose jobs start before this one.
struct Rival {
    std::string owner, person;
    std::uint64_t waiting = 0, running = 0;  // jobs
    std::string why;
    GRID_FIELDS(owner, person, waiting, running, why)
};

struct Prospects {
    std::string reason;  // the WaitReason
    std::uint32_t machines = 0;
    std::vector<Hurdle> hurdles;
    std::vector<Rival> ahead;
    std::optional<double> starts_in;
    GRID_FIELDS(reason, machines, hurdles, ahead, starts_in)
};

}  // namespace grid::api
