#pragma once

#include "node/recovery/copies.hpp"

namespace grid::node {

// What a recovery from the first of these copies would do, and what it may lose.
std::vector<std::string> recovery_report(const store::Roster& roster, const std::vector<Copy>& copies,
                                         Millis wall);

}  // namespace grid::node
