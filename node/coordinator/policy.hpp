#pragma once

// What a job's own policy, and the pool's limits, make of it. docs/failures.md has the rules. Each `ad` has
// the pool's attributes.

#include <array>
#include <span>

#include "store/queue/commands.hpp"

namespace grid::node {

// Those that are read when a job exits, and those that are read from time to time.
inline constexpr std::array exit_attributes{"JobMaxRetries", "JobSuccessExitCode", "OnExitHold",
                                            "OnExitRemove", "LeaveJobInQueue"};
inline constexpr std::array periodic_attributes{"PeriodicHold", "PeriodicRelease", "PeriodicRemove",
                                                "PeriodicVacate"};

// Whether any of its jobs was submitted with one of these attributes.
bool mentions(const job::Batch& batch, std::span<const char* const> names);

struct Exit {
    store::JobId job;
    store::Outcome outcome;
    store::Tally tally;  // with this exit counted as a completion
    job::Resources given;
    std::optional<Millis> time_limit;
    std::int64_t most_memory_mb = 0;  // of the machines that could run it
    bool memory_doubling = true;
    Millis wall{};
};

// With neither `hold` nor `again`, the job has ended.
struct Ruling {
    std::optional<store::Reason> hold;
    std::string again;
    Millis delay{};  // before it runs again
    store::Tally tally;
    job::Attributes amendment;
    std::string note;  // for the result
};

std::int32_t success_code_of(const classad::Ad& ad);
Ruling rule_on_exit(const classad::Ad& ad, const Exit& exit);
// "exited with status 3".
std::string how_it_ended(const store::Outcome& outcome);

struct Intervention {
    std::optional<store::Verb> verb;  // none to vacate
    store::Reason reason;
};

std::optional<Intervention> rule_periodically(const classad::Ad& ad, const store::Job& job, Millis wall,
                                              std::uint64_t seed);

// Whether the periodic expressions may read one of these attributes, through any others.
bool periodic_policy_reads(const classad::Ad& ad, const std::vector<std::string>& names);

}  // namespace grid::node
