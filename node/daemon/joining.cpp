#include "node/daemon/joining.hpp"

#include "node/admission.hpp"

namespace grid::node {
namespace {

// The first round passes quickly over machines that are off; the second outlasts an election.
constexpr std::array<Millis, 2> timeouts{3s, CoordinatorLink::usual_patience + 2s};

}  // namespace

std::string advertised_address(const gossip::Address& listen, const std::vector<gossip::Contact>& peers) {
    if (listen.ip != gossip::any_ip) return listen.text();
    for (const gossip::Contact& peer : peers) {
        try {
            return gossip::Address{gossip::ip_towards(gossip::parse_address(peer.address).ip), listen.port}
                .text();
        } catch (const Error&) {
            continue;  // no route to this one
        }
    }
    return gossip::Address{gossip::own_ip(), listen.port}.text();
}

Admit::Reply redeem(const gossip::Token& token, const gossip::Identity& identity, const std::string& name,
                    const gossip::Address& listen) {
    for (const Millis timeout : timeouts) {
        for (const gossip::Contact& contact : token.contacts) {
            const JoinRequest request{.pool = token.pool,
                                      .secret = token.secret,
                                      .name = name,
                                      .address = advertised_address(listen, {contact})};
            const auto answer = gossip::ask(identity, contact, encode(request), timeout);
            if (!answer) continue;
            auto reply = decode<JoinReply>(*answer);
            if (reply.refusal) throw Error(*reply.refusal);
            return std::move(reply.welcome);
        }
    }
    std::vector<std::string> addresses;
    addresses.reserve(token.contacts.size());
    for (const gossip::Contact& contact : token.contacts) addresses.push_back(printable(contact.address));
    throw Error{"no node of the token's pool answers at " + join(addresses, " or "),
                "check that one is up there and that no firewall blocks its port, or get a new token with "
                "`grid invite`",
                "unavailable"};
}

}  // namespace grid::node
