#include "node/daemon/joining.hpp"

#include <atomic>
#include <thread>

#include "node/daemon/machine.hpp"

namespace grid::node {
namespace {

// The first round passes quickly over machines that are off; the second outlasts an election.
constexpr std::array<Millis, 2> timeouts{3s, CoordinatorLink::usual_patience + 2s};

// Gossip takes up to 10 s to declare dead the machine that this one was before it was wiped.
constexpr Millis busy_patience = 10s, busy_pause = 500ms;
// Time for a second SYN.
constexpr Millis dial_patience = 1500ms;
constexpr int max_dials = 64;

struct Neighbours {
    std::vector<gossip::Contact> of_the_pool;
    std::string remark;  // on the others
};

// The token's secret goes only to a key that the token names, or that a copy of the log stands behind.
Neighbours find_neighbours(const gossip::Token& token) {
    const gossip::Search search{store::invitation_id(store::hash_of_secret(token.secret)), random_bytes(16)};
    Neighbours found;
    for (const auto& [pool, contact, proof] : gossip::broadcast(search)) {
        const std::string address = printable(contact.address.substr(0, 30));
        if (pool != gossip::tag_of(token.pool)) {
            if (found.remark.empty())
                found.remark = fmt::format("; the node at {} on this network is of another pool", address);
        } else if (std::ranges::count(token.contacts, contact.key, &gossip::Contact::key) > 0 ||
                   proof == gossip::proof_for(search, contact.key, store::proof_key_of(token.secret))) {
            found.of_the_pool.push_back(contact);
        } else {
            found.remark =
                fmt::format("; the node at {} says that it is of that pool, but cannot prove it", address);
        }
    }
    return found;
}

// Nothing if none answers. Throws a refusal.
std::optional<JoinReply> ask_in_turn(const std::vector<gossip::Contact>& contacts, const gossip::Token& token,
                                     const Newcomer& own, Millis timeout, Millis deadline) {
    for (const gossip::Contact& contact : contacts) {
        const JoinRequest request{.pool = token.pool,
                                  .secret = token.secret,
                                  .name = own.name,
                                  .address = advertised_address(own.listen, {contact}),
                                  .only_owner = only_owner(),
                                  .spare_name = own.spare_name};
        while (const auto answer = gossip::ask(own.identity, contact, encode(request), timeout)) {
            auto reply = decode<JoinReply>(*answer);
            if (!reply.refusal) return reply;
            if (reply.refusal->code != "busy" || steady_now() >= deadline) throw Error(*reply.refusal);
            std::this_thread::sleep_for(busy_pause);
        }
    }
    return std::nullopt;
}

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

JoinReply redeem(const gossip::Token& token, const Newcomer& own) {
    const Millis deadline = steady_now() + busy_patience;
    const auto is_local = [](const gossip::Contact& contact) { return gossip::is_loopback(contact.address); };
    const bool may_search =
        !gossip::is_loopback(own.listen.ip) && !std::ranges::all_of(token.contacts, is_local);
    Neighbours neighbours;
    for (const Millis timeout : timeouts) {
        if (auto reply = ask_in_turn(token.contacts, token, own, timeout, deadline)) return std::move(*reply);
        if (may_search) neighbours = find_neighbours(token);
        if (auto reply = ask_in_turn(neighbours.of_the_pool, token, own, timeouts.back(),
                                     steady_now() + busy_patience))
            return std::move(*reply);
    }
    std::vector<std::string> addresses;
    addresses.reserve(token.contacts.size());
    for (const gossip::Contact& contact : token.contacts) addresses.push_back(printable(contact.address));
    throw Error{"no node of the token's pool answers at " + join(addresses, " or ") + neighbours.remark,
                "check that one is up there and that no firewall blocks its port, or get a new token with "
                "`grid invite`",
                "unavailable"};
}

gossip::Transport::Reply after_dialling_back(gossip::Loop& loop, std::string_view request,
                                             gossip::Transport::Reply reply) {
    return [&loop, request = std::string(request), reply = std::move(reply)](const std::string& answer) {
        static std::atomic<int> dialling = 0;
        auto verdict = decode<JoinReply>(answer);
        if (verdict.refusal || dialling >= max_dials) return reply(answer);
        ++dialling;
        std::thread([&loop, reply, verdict,
                     address = gossip::parse_address(decode<JoinRequest>(request).address)]() mutable {
            verdict.blocked = !gossip::accepts_connections(address, dial_patience);
            --dialling;
            loop.post([reply, bytes = encode(verdict)] { reply(bytes); });
        }).detach();
    };
}

gossip::Sighting sighting_of(const gossip::Contact& own, const store::Roster& roster,
                             const store::Table& state, const gossip::Search& search) {
    gossip::Sighting sighting{gossip::tag_of(roster.pool), own};
    const auto invitation =
        search.invitation.empty() ? std::nullopt : store::find_invitation(state, search.invitation);
    if (invitation) sighting.proof = gossip::proof_for(search, own.key, invitation->proof_key);
    return sighting;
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
