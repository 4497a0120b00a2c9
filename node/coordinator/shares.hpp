#pragma once

// Who holds how much of the pool, who has held how much, and so whose turn it is.

#include <map>

#include "job/description.hpp"
#include "job/ids.hpp"
#include "store/pool/roster.hpp"

namespace grid::node::scheduling {

// Lowest first.
struct Place {
    double holds = 0;  // its dominant share now, for its weight and its handicap
    double held = 0;   // its dominant share in the past, for its weight
    job::JobId next;   // which makes it unique
    auto operator<=>(const Place&) const = default;
};

// Resources times seconds.
struct PastUse {
    double cpus = 0, memory_mb = 0, gpus = 0;
};

// What accounts and people have in common.
struct Share {
    std::string name;
    store::Allowance allowance;
    std::uint64_t waiting_jobs = 0, running_jobs = 0;
    job::Resources running;
    job::Resources charged;  // `running`, less the work that is held ahead
    PastUse past;            // decayed until `settled_at`
    Millis settled_at{};
    double handicap = 1;                   // for having used more than its rivals
    std::optional<Millis> unserved_since;  // while it is in line with nothing running
    bool overdue = false;
    std::optional<Place> place;  // while it is in line

    double weight() const { return allowance.weight.value_or(1); }
    bool may_hold(const job::Resources& resources) const {
        return resources.cpus <= allowance.max_cpus.value_or(INT64_MAX) &&
               resources.gpus <= allowance.max_gpus.value_or(INT64_MAX);
    }
};

// Measures shares against the pool.
struct Scales {
    job::Resources pool;  // the machines that take jobs
    Millis half_life = 24h;

    // The largest of its fractions of the pool's cores, memory and GPUs.
    double share_of(const job::Resources& resources) const;
    double past_share_of(const Share& share) const;
    Place place_of(const Share& share, job::JobId next, bool with_gpus = true) const;

    // Brings its past use up to `wall`.
    void settle(Share& share, Millis wall) const;
    void add_past(Share& share, const PastUse& use, Millis age, Millis wall) const;
    // For a job that has held these resources for the last `time`.
    void add_run(Share& share, const job::Resources& resources, Millis time, Millis wall) const;
    // Settles the accounts, or the people of one, and weighs each one's past against that of those in line.
    void review(const std::vector<Share*>& rivals, Millis wall) const;
};

}  // namespace grid::node::scheduling
