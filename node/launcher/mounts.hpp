#pragma once

#include "node/launcher/launch.hpp"

namespace grid::launcher {

// Gives the calling process mount and ipc namespaces of its own, with the job's view of the files. It leaves
// it in the job's folder. Throws Error.
void build_mounts(const Launch& launch);

}  // namespace grid::launcher
