#pragma once

#include "node/environment.hpp"
#include "node/settings.hpp"
#include "store/pool/roster.hpp"

namespace grid::node {

// Takes what is new among `decrees` into `settings`, and into the file at `path`. True if there was any.
bool follow_decrees(const store::Decrees& decrees, Environment& environment, const std::string& path,
                    Settings& settings);

}  // namespace grid::node
