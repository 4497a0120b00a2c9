#pragma once

#include "base/file.hpp"
#include "node/launcher/launch.hpp"

namespace grid::launcher {

// Serves one Visit, in a child of the job's init that has all signals blocked and no descriptor of the
// init's.
void usher(const Launch& launch, const Fd& node);

}  // namespace grid::launcher
