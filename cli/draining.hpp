#pragma once

#include "node/api/client.hpp"

namespace grid::cli {

// Both throw Error.
void drain_node(api::Client& client, const std::string& name, const std::string& reasons);
api::Resume::Reply resume_node(api::Client& client, const std::string& name);

}  // namespace grid::cli
