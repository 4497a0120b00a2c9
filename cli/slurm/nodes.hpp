#pragma once

// The pool's nodes, in Slurm's terms.

#include "cli/options.hpp"

namespace grid::cli::slurm {

// "lab[01-03,7],gpu1" names five. Throws Error.
Words expand_hosts(std::string_view list);

// By its name, or its host's. Null if there is none.
const api::NodeStatus* find_node(const api::Status::Reply& pool, const std::string& host);

// Why it is out of service. A health check is not shown what it said itself, so that it says it again.
Words reasons_of(const api::NodeStatus& node);

}  // namespace grid::cli::slurm
