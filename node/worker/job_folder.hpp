#pragma once

// Filling an attempt's folder, before any process of the job exists. These block.

#include <ctime>

#include "node/launcher/folder.hpp"
#include "node/worker/setup.hpp"

namespace grid::node {

// A copy of this much would delay the start and double the disk that it takes. It is read-only instead.
inline bool is_mounted(const store::File& input) { return input.size() >= 256 * mib; }

// Each input's time is different, so that one that is moved over another counts as a change.
timespec stamp_of(const Setup& setup, const store::File& input);

void place_inputs(const Setup& setup, const store::DiskBlobFiles& blobs, const std::string& job_folder);
void place_checkpoint(const Setup& setup, const store::DiskBlobFiles& blobs,
                      const launcher::AttemptPaths& paths);

}  // namespace grid::node
