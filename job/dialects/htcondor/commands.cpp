#include "job/dialects/htcondor/commands.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "job/checkpointing.hpp"
#include "job/dialects/htcondor/lines.hpp"
#include "job/dialects/htcondor/values.hpp"
#include "job/paths.hpp"
#include "job/terms.hpp"

namespace grid::job::htcondor {
namespace {

enum class Kind {
    text,
    unquoted_text,
    list,
    path,
    flag,
    integer,
    expression,
    seconds,
    duration,
    signal,
    ignored
};
using enum Kind;

// The attribute's name serves as another spelling of the command.
struct Simple {
    std::string_view command, attribute;
    Kind kind;
};

constexpr Simple simple_commands[] = {
    // Names and notes
    {"batch_name", "JobBatchName", unquoted_text},
    {"batch_id", "JobBatchId", unquoted_text},
    {"description", "JobDescription", text},
    {"jobset", "JobSetName", unquoted_text},
    {"project_name", "ProjectName", unquoted_text},
    {"notify_user", "NotifyUser", text},
    {"email_attributes", "EmailAttributes", list},
    {"dag_node_name", "DAGNodeName", text},
    {"dagman_job_id", "DAGManJobId", integer},
    // Logs
    {"log", "UserLog", path},
    {"log_xml", "UserLogUseXML", flag},
    {"dagman_log", "DAGManNodesLog", path},
    {"starter_log", "JobStarterLog", path},
    {"starter_debug", "JobStarterDebug", text},
    {"submit_event_notes", "SubmitEventNotes", text},
    {"submit_event_user_notes", "SubmitEventUserNotes", text},
    {"ulog_execute_attrs", "UserLogExecuteEventAttrs", text},
    {"job_ad_information_attrs", "JobAdInformationAttrs", text},
    {"job_machine_attrs", "JobMachineAttrs", text},
    {"job_machine_attrs_history_length", "JobMachineAttrsHistoryLength", integer},
    {"match_list_length", "LastMatchListLength", integer},
    {"manifest", "ManifestDesired", flag},
    {"manifest_dir", "ManifestDir", text},
    // Order and timing
    {"priority", "JobPrio", integer},
    {"prio", "JobPrio", integer},
    {"max_idle", "JobMaterializeMaxIdle", expression},
    {"materialize_max_idle", "JobMaterializeMaxIdle", expression},
    {"max_materialize", "JobMaterializeLimit", expression},
    {"deferral_time", "DeferralTime", seconds},
    {"cron_window", "DeferralWindow", seconds},
    {"deferral_window", "DeferralWindow", seconds},
    {"cron_prep_time", "DeferralPrepTime", seconds},
    {"deferral_prep_time", "DeferralPrepTime", seconds},
    {"cron_minute", "CronMinute", text},
    {"cron_hour", "CronHour", text},
    {"cron_day_of_month", "CronDayOfMonth", text},
    {"cron_month", "CronMonth", text},
    {"cron_day_of_week", "CronDayOfWeek", text},
    {"next_job_start_delay", "NextJobStartDelay", expression},
    {"keep_claim_idle", "KeepClaimIdle", expression},
    {"job_lease_duration", "JobLeaseDuration", expression},
    // Policy
    {"on_exit_hold", "OnExitHold", expression},
    {"on_exit_hold_reason", "OnExitHoldReason", expression},
    {"on_exit_hold_subcode", "OnExitHoldSubCode", expression},
    {"periodic_hold", "PeriodicHold", expression},
    {"periodic_hold_reason", "PeriodicHoldReason", expression},
    {"periodic_hold_subcode", "PeriodicHoldSubCode", expression},
    {"periodic_release", "PeriodicRelease", expression},
    {"periodic_remove", "PeriodicRemove", expression},
    {"periodic_vacate", "PeriodicVacate", expression},
    {"leave_in_queue", "LeaveJobInQueue", expression},
    {"allowed_execute_duration", "AllowedExecuteDuration", duration},
    {"allowed_job_duration", "AllowedJobDuration", duration},
    {"noop_job", "IsNoopJob", expression},
    {"noop_job_exit_code", "NoopJobExitCode", expression},
    {"noop_job_exit_signal", "NoopJobExitSignal", expression},
    {"skip_if_dataflow", "SkipIfDataflow", flag},
    // Grid's own. Plainer names would capture macros and queue variables of existing files.
    {"grid_after", attribute::after, unquoted_text},
    {"grid_after_any", attribute::after_any, unquoted_text},
    {"grid_max_running", attribute::max_running, integer},
    {"grid_person", attribute::person, unquoted_text},
    // Stopping and checkpoints
    {"kill_sig", "KillSig", signal},
    {"hold_kill_sig", "HoldKillSig", signal},
    {"remove_kill_sig", "RemoveKillSig", signal},
    {"kill_sig_timeout", "KillSigTimeout", integer},
    {"job_max_vacate_time", "JobMaxVacateTime", expression},
    {"max_job_retirement_time", "MaxJobRetirementTime", expression},
    {"want_graceful_removal", "WantGracefulRemoval", expression},
    {"checkpoint_exit_code", "SuccessCheckpointExitCode", integer},
    {"checkpoint_interval", attribute::checkpoint_interval, duration},
    {"checkpoint_destination", "CheckpointDestination", text},
    {"transfer_checkpoint_files", "TransferCheckpoint", text},
    {"erase_output_and_error_on_restart", "EraseOutputAndErrorOnRestart", flag},
    // Files
    {"preserve_relative_paths", "PreserveRelativePaths", flag},
    {"transfer_output_remaps", "TransferOutputRemaps", unquoted_text},
    {"output_directory", "OutputDirectory", path},
    {"output_destination", "OutputDestination", text},
    {"remote_initialdir", "RemoteIwd", text},
    {"max_transfer_input_mb", "MaxTransferInputMB", expression},
    {"max_transfer_output_mb", "MaxTransferOutputMB", expression},
    {"public_input_files", "PublicInputFiles", list},
    {"transfer_plugins", "TransferPlugins", unquoted_text},
    {"encrypt_execute_directory", "EncryptExecuteDirectory", flag},
    {"encrypt_input_files", "EncryptInputFiles", text},
    {"encrypt_output_files", "EncryptOutputFiles", text},
    {"dont_encrypt_input_files", "DontEncryptInputFiles", text},
    {"dont_encrypt_output_files", "DontEncryptOutputFiles", text},
    {"aws_region", "AWSRegion", text},
    {"aws_access_key_id_file", "EC2AccessKeyId", path},
    {"aws_secret_access_key_file", "EC2SecretAccessKey", path},
    {"s3_access_key_id_file", "EC2AccessKeyId", path},
    {"s3_secret_access_key_file", "EC2SecretAccessKey", path},
    {"gs_access_key_id_file", "EC2AccessKeyId", path},
    {"gs_secret_access_key_file", "EC2SecretAccessKey", path},
    // The job's surroundings
    {"coresize", "CoreSize", integer},
    {"core_size", "CoreSize", integer},
    {"stack_size", "StackSize", expression},
    {"run_as_owner", "RunAsOwner", flag},
    {"load_profile", "LoadProfile", flag},
    {"primary_unix_group", "PrimaryUnixGroup", text},
    {"want_io_proxy", "WantIOProxy", flag},
    {"want_job_networking", "WantJobNetworking", flag},
    {"mount_under_scratch", "MountUnderScratch", unquoted_text},
    {"container_target_dir", "ContainerTargetDir", text},
    {"container_is_common", "ContainerIsCommon", flag},
    {"transfer_container", "TransferContainer", flag},
    {"docker_network_type", "DockerNetworkType", text},
    {"docker_pull_policy", "DockerPullPolicy", text},
    {"docker_override_entrypoint", "DockerOverrideEntrypoint", flag},
    {"docker_send_credentials", "DockerSendCredentials", flag},
    {"jar_files", "JarFiles", text},
    // These only steer HTCondor's own tools.
    {"copy_to_spool", "CopyToSpool", ignored},
    {"skip_filechecks", "SkipFilechecks", ignored},
    {"allow_startup_script", "AllowStartupScript", ignored},
    {"image_size", "ImageSize", ignored},
    {"disk_usage", "DiskUsage", ignored},
};

// The commands that other files read, for suggestions.
constexpr std::string_view compound_commands[] = {
    "accounting_group",
    "accounting_group_user",
    "arguments",
    "concurrency_limits",
    "concurrency_limits_expr",
    "container_image",
    "container_service_names",
    "cuda_version",
    "docker_image",
    "environment",
    "error",
    "executable",
    "getenv",
    "gpus_maximum_capability",
    "gpus_minimum_capability",
    "gpus_minimum_memory",
    "gpus_minimum_runtime",
    "hold",
    "initialdir",
    "input",
    "java_vm_args",
    "machine_count",
    "max_retries",
    "nice_user",
    "notification",
    "on_exit_remove",
    "output",
    "queue",
    "rank",
    "request_cpus",
    "request_disk",
    "request_gpus",
    "request_memory",
    "require_gpus",
    "requirements",
    "retry_request_memory",
    "retry_request_memory_increase",
    "retry_request_memory_max",
    "retry_until",
    "shell",
    "should_transfer_files",
    "stream_error",
    "stream_input",
    "stream_output",
    "success_exit_code",
    "transfer_error",
    "transfer_executable",
    "transfer_input",
    "transfer_input_files",
    "transfer_output",
    "transfer_output_files",
    "universe",
    "when_to_transfer_output",
};

std::string seconds_source(const Setting& setting) {
    const classad::Value value = constant(setting.text);
    if (value.number().value_or(0) < 0 || value.get<std::string>() != nullptr) {
        setting.refuse("which is not a number of seconds", "write a number, 0 or more");
    }
    return setting.expression();
}

// HTCondor takes an expression in seconds, and none of those is a number followed by a word.
std::string duration_source(const Setting& setting) {
    const std::string_view text = setting.text;
    const std::size_t unit = text.find_first_not_of("0123456789. ");
    const auto is_letter = [](unsigned char each) { return std::isalpha(each) != 0; };
    if (unit == 0 || unit == std::string_view::npos || !std::ranges::all_of(text.substr(unit), is_letter))
        return setting.expression();
    try {
        return std::to_string(std::chrono::ceil<std::chrono::seconds>(parse_duration(text)).count());
    } catch (const Error& error) {
        setting.refuse("which is not a duration", error.cure);
    }
}

void set_simple(Draft& job, const Simple& simple) {
    const auto setting = job.find_or_inherit({simple.command, simple.attribute});
    if (!setting) return;
    const std::string_view attribute = simple.attribute;
    switch (simple.kind) {
        case text: return job.set_text(attribute, setting->text);
        case unquoted_text: return job.set_text(attribute, unquoted(setting->text));
        case list: return job.set_text(attribute, join(split_list(setting->text, ", \t"), ","));
        case path: return job.set_text(attribute, resolve_path(folder_of(job), setting->text));
        case flag: return job.set_flag(attribute, setting->boolean());
        case integer: return job.set_integer(attribute, setting->integer());
        case expression: return job.set(attribute, setting->expression());
        case seconds: return job.set(attribute, seconds_source(*setting));
        case duration: return job.set(attribute, duration_source(*setting));
        case signal: return job.set_text(attribute, signal_name(*setting));
        case ignored: return;
    }
}

// +NAME = VALUE, which is kept as the macro MY.NAME.
void set_custom_attribute(Draft& job, const Macro& macro) {
    const std::string_view attribute = std::string_view(macro.name).substr(3);
    if (!classad::is_attribute_name(attribute)) {
        fail(macro.place, fmt::format("{} cannot be the name of an attribute", shown(attribute)),
             "use letters, digits and underscores, and start with a letter");
    }
    const auto setting = job.find({macro.name});
    for (const std::string_view reserved : {"ClusterId", "ProcId", "Owner", "QDate"}) {
        if (!setting || !same_ignoring_case(attribute, reserved)) continue;
        return job.warn(*setting, reserved,
                        fmt::format("the pool sets {}, so this line is ignored", reserved));
    }
    job.set(attribute, setting ? setting->expression() : "undefined");
}

const std::vector<std::string>& all_commands() {
    static const auto commands = [] {
        std::vector<std::string> all(std::begin(compound_commands), std::end(compound_commands));
        for (const Simple& simple : simple_commands) all.emplace_back(simple.command);
        return all;
    }();
    return commands;
}

}  // namespace

std::vector<Rule> rules_for(Macros& macros) {
    std::vector<Rule> rules;
    // First, because they override what the commands would set.
    for (const Macro* macro : macros.custom_attributes()) {
        rules.emplace_back([macro](Draft& job) { set_custom_attribute(job, *macro); });
    }
    for (const Simple& simple : simple_commands) {
        if (macros.find(simple.command) == nullptr && macros.find(simple.attribute) == nullptr) continue;
        rules.emplace_back([&simple](Draft& job) { set_simple(job, simple); });
    }
    // With any other value it is a macro of the user's own, as it is in many files.
    if (const Macro* wish = macros.find("checkpoint");
        wish != nullptr && same_ignoring_case(trim(wish->text), "process")) {
        rules.emplace_back([](Draft& job) {
            if (job.find({"checkpoint"})) job.set_flag(attribute::moves_process, true);
        });
    }
    rules.insert(rules.end(), {set_universe,
                               set_folder,
                               set_program,
                               set_arguments,
                               set_environment,
                               set_image,
                               set_stdin,
                               set_stdout,
                               set_stderr,
                               set_transfer_mode,
                               set_input_files,
                               set_output_files,
                               set_cpus,
                               set_memory,
                               set_disk,
                               set_gpus,
                               set_matching,
                               set_hold,
                               set_deferral_defaults,
                               set_exit_policy,
                               set_accounting,
                               set_concurrency_limits,
                               set_notification});
    for (const Macro* macro : macros.requests()) {
        rules.emplace_back([macro](Draft& job) { set_custom_request(job, macro->name); });
    }
    return rules;
}

bool is_submit_command(std::string_view name) { return std::ranges::count(all_commands(), lower(name)) > 0; }

std::string nearest_command(std::string_view name, std::size_t most_edits) {
    const std::string typed = lower(name);
    std::string nearest = nearest_name(typed, all_commands(), most_edits).value_or("");
    // These two are rare, and so near to what is nearly always meant that they would hide it.
    if (nearest == "transfer_input" && typed != nearest) return "transfer_input_files";
    if (nearest == "transfer_output" && typed != nearest) return "transfer_output_files";
    return nearest;
}

}  // namespace grid::job::htcondor
