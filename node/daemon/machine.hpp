#pragma once

#include <sys/types.h>

#include "node/accounts.hpp"
#include "node/settings.hpp"

namespace grid::node {

std::string short_host_name();
// Whom alone this node serves; empty if root runs it.
std::string only_owner();
std::uint64_t free_disk_bytes(const std::string& folder);

// This machine's ad, under HTCondor's names, with what the settings say put over it and over what was
// `found`.
job::Attributes describe_machine(const Settings& settings, const std::string& name, std::uint64_t free_disk,
                                 const job::Attributes& found);

}  // namespace grid::node
