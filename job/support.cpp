#include "job/support.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "job/fencing.hpp"

namespace grid::job {
namespace {

struct Feature {
    const char* attribute;
    const char* value;  // null for any but false
    const char* name;
};

constexpr std::array<Feature, 6> refused{{
    {"ContainerImage", nullptr, "container_image"},
    {"DockerImage", nullptr, "docker_image"},
    {"JobUniverse", "9", "the grid universe"},
    {"JobUniverse", "10", "the java universe"},
    {"JobUniverse", "11", "the parallel universe"},
    {"JobUniverse", "13", "the vm universe"},
}};

constexpr std::array<Feature, 20> without_effect{{
    {"AllowedExecuteDuration", nullptr, "allowed_execute_duration"},
    {"AllowedJobDuration", nullptr, "allowed_job_duration"},
    {"ConcurrencyLimits", nullptr, "concurrency_limits"},
    {"DeferralTime", nullptr, "deferral_time"},
    {"JobMaterializeLimit", nullptr, "max_materialize"},
    {"JobMaxRetries", nullptr, "max_retries"},
    {"KillSig", nullptr, "kill_sig"},
    {"OnExitHold", nullptr, "on_exit_hold"},
    {"OnExitRemove", nullptr, "on_exit_remove"},
    {"PeriodicHold", nullptr, "periodic_hold"},
    {"PeriodicRelease", nullptr, "periodic_release"},
    {"PeriodicRemove", nullptr, "periodic_remove"},
    {"PeriodicVacate", nullptr, "periodic_vacate"},
    {"RetryRequestMemory", nullptr, "retry_request_memory"},
    {"ShouldTransferFiles", "\"NO\"", "should_transfer_files = NO"},
    {"StreamErr", nullptr, "stream_error"},
    {"StreamOut", nullptr, "stream_output"},
    {"SuccessCheckpointExitCode", nullptr, "checkpoint_exit_code"},
    {"TransferCheckpoint", nullptr, "transfer_checkpoint_files"},
    {"WhenToTransferOutput", "\"ON_EXIT_OR_EVICT\"", "when_to_transfer_output = ON_EXIT_OR_EVICT"},
}};

// Whether any job's text for the attribute passes the test. A job that lacks it has an empty one, or none.
template <class Test>
bool any_job_has(const char* attribute, BatchReader& jobs, Test passes) {
    const Batch& batch = jobs.batch();
    if (const auto shared = batch.shared.find(attribute); shared != batch.shared.end())
        return passes(shared->second);
    for (std::size_t column = 0; column < batch.columns.size(); ++column) {
        if (!same_ignoring_case(batch.columns[column].name, attribute)) continue;
        for (Proc proc = 0; proc < batch.count; ++proc) {
            if (passes(jobs.cell(column, proc))) return true;
        }
    }
    return false;
}

bool is_used(const Feature& feature, BatchReader& jobs) {
    return any_job_has(feature.attribute, jobs, [&](std::string_view text) {
        return feature.value != nullptr ? same_ignoring_case(text, feature.value)
                                        : !text.empty() && !same_ignoring_case(text, "false");
    });
}

// The coordinator and the worker must agree on it, whatever the machine and the time.
void check_fencing(BatchReader& jobs) {
    const auto is_unclear = [](std::string_view text) {
        return !text.empty() && !same_ignoring_case(trim(text), "true") &&
               !same_ignoring_case(trim(text), "false");
    };
    if (!any_job_has(fence_attribute, jobs, is_unclear)) return;
    throw Error{fmt::format("{} is neither true nor false", fence_attribute),
                fmt::format("write +{} = true, with no quotes", fence_attribute)};
}

}  // namespace

std::vector<std::string> check_support(const Batch& batch) {
    BatchReader jobs(std::make_shared<Batch>(batch));
    for (const Feature& feature : refused) {
        if (!is_used(feature, jobs)) continue;
        throw Error{fmt::format("grid cannot run jobs with {}", feature.name),
                    "use the vanilla universe, with a program that the machines have or that the job sends"};
    }
    check_fencing(jobs);
    std::vector<std::string> ignored;
    for (const Feature& feature : without_effect) {
        if (is_used(feature, jobs)) ignored.emplace_back(feature.name);
    }
    if (ignored.empty()) return {};
    return {"grid does not act on " + join(ignored, ", ")};
}

}  // namespace grid::job
