#pragma once

#include "node/context.hpp"
#include "node/coordinator/batches.hpp"
#include "node/coordinator/job_ad.hpp"
#include "node/coordinator/policy.hpp"

namespace grid::node {

// Walks the jobs of the batches that have periodic expressions, a few at a time. Idle or held jobs that the
// expressions cannot tell apart are judged as one.
class Patrol {
public:
    using Gauges = std::function<const Gauge*(store::JobId)>;
    using IsEnding = std::function<bool(store::JobId)>;
    struct Finding {
        store::JobRange jobs;
        Intervention intervention;
    };

    Patrol(Context& context, const store::Queue& queue, Batches& batches, Gauges gauges, IsEnding is_ending)
        : context_(context),
          queue_(queue),
          batches_(batches),
          gauges_(std::move(gauges)),
          is_ending_(std::move(is_ending)) {}

    // For a new batch, and for jobs that were amended.
    void notice(const store::JobRange& jobs);
    // On a state that holds all earlier decisions.
    std::vector<Finding> decide();

private:
    // A batch has two, so that a long queue does not keep its running jobs from being looked at.
    struct Round {
        store::BatchId batch = 0;
        bool running = false;
        store::Proc next = 0;
    };

    // False at the end of the round.
    bool step(Round& round, const store::BatchRecord& batch, std::vector<Finding>& findings);
    store::Proc end_of_alike(store::BatchId id, const store::Span& span, const classad::Ad& ad);

    Context& context_;
    const store::Queue& queue_;
    Batches& batches_;
    Gauges gauges_;
    IsEnding is_ending_;
    std::set<std::pair<store::BatchId, bool>> watched_;  // each Round's batch and `running`
    std::multimap<Millis, Round> rounds_;                // by when they go on
    Millis next_slice_{};
};

}  // namespace grid::node
