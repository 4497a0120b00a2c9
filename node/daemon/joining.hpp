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

// Throws Error if another member has the name that this node wants.
void check_name(const store::Roster& roster, const store::Member& own);

}  // namespace grid::node
