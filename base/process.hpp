#pragma once

#include <sys/types.h>

#include "base/units.hpp"

namespace grid {

// Waits for any process, a child or not, to end. False if it still runs after `timeout`.
bool await_exit(pid_t pid, Millis timeout);

}  // namespace grid
