#pragma once

// Reading an attempt's folder back. These block.

#include "node/launcher/folder.hpp"
#include "node/worker/sandboxes.hpp"

namespace grid::node {

// Only while no process of the job exists.
Findings collect_outputs(const Setup& setup, const launcher::AttemptPaths& paths,
                         store::ManifestWriter& result);
Findings collect_logs(const launcher::AttemptPaths& paths, store::ManifestWriter& result);
// Leaves only the logs, and only their ends if the disk has no room for a copy of them.
void trim_folder(const launcher::AttemptPaths& paths);

// At any time: whatever the job does meanwhile, these open nothing outside its folder.
void collect_checkpoint(const Setup& setup, const launcher::AttemptPaths& paths,
                        store::ManifestWriter& result);
// Of those that a checkpoint would hold.
std::set<std::string> files_being_written(const Setup& setup, const launcher::AttemptPaths& paths);

}  // namespace grid::node
