#pragma once

#include "node/home/folders.hpp"
#include "store/queue/model.hpp"

namespace grid::node {

// Who sent a request, as the kernel and this node know it.
struct Client {
    User user;
    store::Caller caller;
    bool trusted = false;  // root, or the node's own user
    bool limited = false;  // as this node is
};

}  // namespace grid::node
