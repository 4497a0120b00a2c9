#pragma once

// HTCondor's submit commands. commands.cpp holds those that become one attribute as they stand; the others
// are in the *_commands.cpp files.

#include <string>
#include <vector>

#include "job/dialects/htcondor/draft.hpp"

namespace grid::job::htcondor {

// The rules for the commands that the file has so far.
std::vector<Rule> rules_for(Macros& macros);

bool is_submit_command(std::string_view name);
// The command that `name` is closest to, which may be itself; empty if none is within `most_edits`.
std::string nearest_command(std::string_view name, std::size_t most_edits);

// HTCondor's numbers.
enum class Universe { vanilla = 5, scheduler = 7, java = 10, parallel = 11, local = 12 };

// program_commands.cpp
Universe universe_of(Draft& job);
void set_universe(Draft& job);
void set_program(Draft& job);
void set_arguments(Draft& job);
void set_environment(Draft& job);
void set_image(Draft& job);
// The image, and Java's classes, which go with the inputs.
std::vector<std::string> implied_inputs(Draft& job);

// file_commands.cpp
std::string folder_of(Draft& job);
void set_folder(Draft& job);
void set_stdin(Draft& job);
void set_stdout(Draft& job);
void set_stderr(Draft& job);
void set_transfer_mode(Draft& job);
void set_input_files(Draft& job);
void set_output_files(Draft& job);

// resource_commands.cpp
void set_cpus(Draft& job);
void set_memory(Draft& job);
void set_disk(Draft& job);
void set_gpus(Draft& job);
void set_custom_request(Draft& job, std::string_view command);
void set_matching(Draft& job);

// policy_commands.cpp
void set_hold(Draft& job);
void set_deferral_defaults(Draft& job);
void set_exit_policy(Draft& job);
void set_accounting(Draft& job);
void set_concurrency_limits(Draft& job);
void set_notification(Draft& job);
std::string signal_name(const Setting& setting);

}  // namespace grid::job::htcondor
