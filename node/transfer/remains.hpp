#pragma once

#include "base/hash.hpp"

namespace grid::node {

// The cache keeps a damaged blob for a while under this name. Two copies seldom rot in the same chunk, so
// its sound chunks may still be needed.
inline Hash remains_of(const Hash& blob) { return hash_of(bytes_of(blob), "grid damaged blob"); }

}  // namespace grid::node
