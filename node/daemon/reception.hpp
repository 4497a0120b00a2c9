#pragma once

#include "gossip/router.hpp"
#include "node/service/service.hpp"

namespace grid::node {

// The node's socket for this machine's users: who may use it, and under which name.
class Reception {
public:
    // `before_each` runs before a request is served. Throws Error.
    Reception(gossip::Loop& loop, const std::string& path, Service& service,
              std::function<void()> before_each);

private:
    void serve(gossip::LocalRequest request);

    Service& service_;
    std::function<void()> before_each_;
    std::map<uid_t, std::string> account_names_;  // a look-up may go over the network
    gossip::LocalRouter socket_;
};

}  // namespace grid::node
