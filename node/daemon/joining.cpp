#include "node/daemon/joining.hpp"

#include <thread>

#include "node/admission.hpp"
#include "node/daemon/machine.hpp"

namespace grid::node {
namespace {

// The first round passes quickly over machines that are off; the second outlasts an election.
constexpr std::array<Millis, 2> timeouts{3s, CoordinatorLink::usual_patience + 2s};

// Gossip takes up to 10 s to declare dead the machine that this one was before it was wiped.
constexpr Millis busy_patience = 10s, busy_pause = 500ms;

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
    const Millis deadline = steady_now() + busy_patience;
    for (const Millis timeout : timeouts) {
        for (const gossip::Contact& contact : token.contacts) {
            const JoinRequest request{.pool = token.pool,
                                      .secret = token.secret,
                                      .name = name,
                                      .address = advertised_address(listen, {contact}),
                                      .only_owner = only_owner()};
            while (const auto answer = gossip::ask(identity, contact, encode(request), timeout)) {
                auto reply = decode<JoinReply>(*answer);
                if (!reply.refusal) return std::move(reply.welcome);
                if (reply.refusal->code != "busy" || steady_now() >= deadline) throw Error(*reply.refusal);
                std::this_thread::sleep_for(busy_pause);
            }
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

void check_name(const store::Roster& roster, const store::Member& own) {
    const auto listed = roster.members.find(gossip::id_of(own.contact.key));
    const NodeId holder = roster.named(own.name);
    if (listed != roster.members.end() && holder != no_node &&
        listed->second.name.starts_with(own.name + ".old")) {
        throw Error{
            fmt::format(
                "while this node was away, a machine at {} joined the pool as {}, and this one became {}",
                roster.members.at(holder).contact.address, own.name, listed->second.name),
            fmt::format("type `grid up --name {}`, or choose another name", listed->second.name)};
    }
    store::check_place(roster, own);
}

}  // namespace grid::node
