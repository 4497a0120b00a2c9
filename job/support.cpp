#include "job/support.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "base/error.hpp"
#include "job/checkpointing.hpp"
#include "job/fencing.hpp"
#include "job/paths.hpp"
#include "job/places.hpp"
#include "job/terms.hpp"

namespace grid::job {
namespace {

struct Feature {
    const char* attribute;
    const char* value;  // null for any but false
    const char* name;
};

constexpr std::array<Feature, 4> refused{{
    {"JobUniverse", "9", "the grid universe"},
    {"JobUniverse", "10", "the java universe"},
    {"JobUniverse", "11", "the parallel universe"},
    {"JobUniverse", "13", "the vm universe"},
}};

constexpr std::array<Feature, 5> without_effect{{
    {"CheckpointDestination", nullptr, "checkpoint_destination"},
    {"ConcurrencyLimits", nullptr, "concurrency_limits"},
    {"DeferralTime", nullptr, "deferral_time"},
    {"StreamErr", nullptr, "stream_error"},
    {"StreamOut", nullptr, "stream_output"},
}};

constexpr std::array<Feature, 6> idle_before_format_4{{
    {attribute::moves_process, nullptr, "checkpoint = process"},
    {"KillSig", nullptr, "kill_sig"},
    {"SuccessCheckpointExitCode", nullptr, "checkpoint_exit_code"},
    {attribute::checkpoint_interval, nullptr, "checkpoint_interval"},
    {"TransferCheckpoint", nullptr, "transfer_checkpoint_files"},
    {"WhenToTransferOutput", "\"ON_EXIT_OR_EVICT\"", "when_to_transfer_output = ON_EXIT_OR_EVICT"},
}};

constexpr std::array<Feature, 14> from_format_3{{
    {"AllowedExecuteDuration", nullptr, "allowed_execute_duration"},
    {"AllowedJobDuration", nullptr, "allowed_job_duration"},
    {"JobMaterializeLimit", nullptr, "max_materialize"},
    {"JobMaxRetries", nullptr, "max_retries"},
    {"OnExitHold", nullptr, "on_exit_hold"},
    {"OnExitRemove", nullptr, "on_exit_remove"},
    {"PeriodicHold", nullptr, "periodic_hold"},
    {"PeriodicRelease", nullptr, "periodic_release"},
    {"PeriodicRemove", nullptr, "periodic_remove"},
    {"PeriodicVacate", nullptr, "periodic_vacate"},
    {"RetryRequestMemory", nullptr, "retry_request_memory"},
    {"MaxRequestMemory", nullptr, "retry_request_memory_max"},
    {"NextRequestMemory", nullptr, "retry_request_memory_increase"},
    {attribute::max_running, nullptr, "grid_max_running"},
}};

constexpr std::array<Feature, 4> from_format_4{{
    {"ContainerImage", nullptr, "container_image"},
    {"DockerImage", nullptr, "docker_image"},
    {attribute::in_place, nullptr, "running in place"},
    {attribute::on_home, nullptr, attribute::on_home},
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

// The pool reads them from the first job.
void check_terms(BatchReader& jobs) {
    for (const Column& column : jobs.batch().columns) {
        const auto is_column = [&](std::string_view name) { return same_ignoring_case(name, column.name); };
        if (std::ranges::none_of(
                std::array{attribute::after, attribute::after_any, attribute::max_running, attribute::person},
                is_column))
            continue;
        throw Error{fmt::format("{} differs between the jobs, but holds for a whole batch", column.name),
                    "give all the jobs the same value, or submit them separately"};
    }
    terms_of(jobs.ad(0, 0));
}

// A slip here would go unnoticed until the work is lost. HTCondor accepts those in its own commands.
std::vector<std::string> check_checkpointing(BatchReader& jobs) {
    const classad::Ad first = jobs.ad(0, 0);
    const Checkpointing wishes = checkpointing_of(first);
    if (const classad::Expr* given = first.find(attribute::checkpoint_interval);
        given != nullptr && !wishes.interval &&
        classad::evaluate_attribute(attribute::checkpoint_interval, first).number() != 0) {
        throw Error{fmt::format("checkpoint_interval is {}, which is no length of time",
                                printable(given->submit_text())),
                    "write it as 10m, or in seconds"};
    }
    std::vector<std::string> warnings;
    if (first.find("SuccessCheckpointExitCode") != nullptr && wishes.exit_code.value_or(0) == 0) {
        warnings.emplace_back(
            wishes.exit_code ? "with checkpoint_exit_code = 0, a job that succeeds starts again, without end"
                             : "no job can exit with that checkpoint_exit_code; choose one from 1 to 255");
    }
    if (!wishes.outside.empty()) {
        warnings.push_back(fmt::format(
            "transfer_checkpoint_files names {}, which is outside the job's folder and will not be saved",
            printable(wishes.outside)));
    }
    return warnings;
}

std::string names_of_used(std::span<const Feature> features, BatchReader& jobs) {
    std::vector<std::string> names;
    for (const Feature& feature : features) {
        if (is_used(feature, jobs)) names.emplace_back(feature.name);
    }
    return join(names, ", ");
}

}  // namespace

std::vector<std::string> check_support(const Batch& batch, std::uint32_t pool_format) {
    BatchReader jobs(std::make_shared<Batch>(batch));
    for (const Feature& feature : refused) {
        if (!is_used(feature, jobs)) continue;
        throw Error{fmt::format("grid cannot run jobs with {}", feature.name),
                    "use the vanilla universe, with a program that the machines have or that the job sends"};
    }
    if (const std::string early = pool_format < 4 ? names_of_used(from_format_4, jobs) : ""; !early.empty()) {
        throw Error{fmt::format("{} needs format 4, and the pool still writes format {}", early, pool_format),
                    "upgrade grid on every node; `grid status` shows their versions"};
    }
    check_fencing(jobs);
    check_terms(jobs);
    std::vector<std::string> warnings = check_checkpointing(jobs);
    if (const std::string ignored = names_of_used(without_effect, jobs); !ignored.empty())
        warnings.push_back("grid does not act on " + ignored);
    if (const std::string early = pool_format < 3 ? names_of_used(from_format_3, jobs) : ""; !early.empty()) {
        warnings.push_back(fmt::format(
            "this pool may not act on {} until its machines run grid 0.3.0 or later; see `grid status`",
            early));
    }
    if (const std::string early = pool_format < 4 ? names_of_used(idle_before_format_4, jobs) : "";
        !early.empty())
        warnings.push_back(fmt::format("grid does not act on {} until every node is upgraded", early));
    return warnings;
}

}  // namespace grid::job
