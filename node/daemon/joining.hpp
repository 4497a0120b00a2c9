#pragma once

#include "gossip/discovery.hpp"
#include "gossip/transport.hpp"
#include "node/admission.hpp"

namespace grid::node {

// The address to advertise for a socket bound to `listen`: the one from which these peers are reached.
std::string advertised_address(const gossip::Address& listen, const std::vector<gossip::Contact>& peers);

struct Newcomer {
    const gossip::Identity& identity;
    gossip::Address listen;
    std::string name, spare_name;
};

// Asks the token's contacts in turn to admit this node, and then those of its pool on the local network.
// Blocks. Throws Error.
JoinReply redeem(const gossip::Token& token, const Newcomer& own);

// For a member: a reply to a stranger's request that first dials back, if that has just joined.
gossip::Transport::Reply after_dialling_back(gossip::Loop& loop, std::string_view request,
                                             gossip::Transport::Reply reply);
// And its answer to a search. Only a copy of the log knows invitations.
gossip::Sighting sighting_of(const gossip::Contact& own, const store::Roster& roster,
                             const store::Table& state, const gossip::Search& search);

// Throws Error if another member has the name that this node wants.
void check_name(const store::Roster& roster, const store::Member& own);

}  // namespace grid::node
