#pragma once

#include "node/service/ops.hpp"
#include "node/service/submissions.hpp"

namespace grid::node {

// The requests that list, add and remove the pool's images.
void serve_images(Context& context, Images& images, Submissions& submissions, Ops& ops);

}  // namespace grid::node
