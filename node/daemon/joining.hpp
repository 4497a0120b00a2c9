#pragma once

#include "gossip/address.hpp"
#include "gossip/token.hpp"
#include "node/coordinator/requests.hpp"

namespace grid::node {

// The address to advertise for a socket bound to `listen`: the one from which these peers are reached.
std::string advertised_address(const gossip::Address& listen, const std::vector<gossip::Contact>& peers);

// Asks the token's contacts in turn to admit this node. Blocks. Throws Error.
Admit::Reply redeem(const gossip::Token& token, const gossip::Identity& identity, const std::string& name,
                    const gossip::Address& listen);

}  // namespace grid::node
