#pragma once

#include <functional>

#include "job/program.hpp"
#include "node/launcher/launch.hpp"
#include "node/worker/messages.hpp"
#include "store/blobs/manifest_writer.hpp"

namespace grid::node {

// All that a sandbox needs for one attempt.
struct Setup {
    launcher::Launch launch;  // without what only the machine knows: its folders and mounts
    store::Manifest inputs;   // by their names in the job's folder, with every folder on the way
    store::Blobs blobs;
    job::Outputs outputs;
    // The inputs' modification time. A file that still has it afterwards was not changed.
    std::chrono::seconds stamp{};
    bool inputs_unknown = false;  // their list was lost while the job ran, so only the stamp tells them
};

// "7.0.1", for the attempt's folder and the launcher.
std::string name_of(store::AttemptId id);
std::optional<store::AttemptId> attempt_named(const std::string& name);

launcher::Limits limits_of(const Assignment& assignment);

// Picks the job's files from its batch's, and leaves `blobs` to the caller. Throws Error if the job makes no
// sense.
Setup plan_setup(const Assignment& assignment, const store::Manifest& batch_inputs,
                 const std::string& node_name,
                 const std::function<bool(const std::string& path)>& has_program);
// Only enough to collect the outputs of a job that already runs.
Setup plan_without_inputs(const Assignment& assignment);

}  // namespace grid::node
