#pragma once

// Filling an attempt's folder and reading it back. These block, and run only while no process of the job
// exists.

#include "node/launcher/folder.hpp"
#include "node/worker/sandboxes.hpp"

namespace grid::node {

// A copy of this much would delay the start and double the disk that it takes. It is read-only instead.
inline bool is_mounted(const store::File& input) { return input.size() >= 256 * mib; }

void place_inputs(const Setup& setup, const store::DiskBlobFiles& blobs, const std::string& job_folder,
                  uid_t uid, gid_t gid);
Findings collect_outputs(const Setup& setup, const launcher::AttemptPaths& paths,
                         store::ManifestWriter& result);
Findings collect_logs(const launcher::AttemptPaths& paths, store::ManifestWriter& result);
// Leaves only the logs, and only their ends if the disk has no room for a copy of them.
void trim_folder(const launcher::AttemptPaths& paths);

}  // namespace grid::node
