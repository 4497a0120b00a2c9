#include "node/daemon/hello.hpp"

#include <future>

#include "base/codec.hpp"
#include "gossip/discovery.hpp"

namespace grid::node {
namespace {

// No request to join begins so, and a node that knows only those refuses it.
constexpr std::string_view greeting = "hello ";
// Only a machine that is off makes a start wait this long: a stopped node's port refuses at once.
constexpr Millis patience = 1s;

template <class T>
std::optional<T> decode_greeting(std::string_view message) {
    if (!message.starts_with(greeting)) return std::nullopt;
    try {
        return decode<T>(message.substr(greeting.size()));
    } catch (const Error&) {
        return std::nullopt;
    }
}

}  // namespace

std::string encode_hello(const Hello& hello) { return std::string(greeting) + encode(hello); }
std::string encode_hello(const HelloReply& reply) { return std::string(greeting) + encode(reply); }
std::optional<Hello> decode_hello(std::string_view message) { return decode_greeting<Hello>(message); }

std::vector<Answer> greet(const gossip::Identity& identity, const std::vector<gossip::Contact>& contacts,
                          const Hello& hello) {
    const std::string request = encode_hello(hello);
    const auto ask = [&](const gossip::Contact& contact) -> std::optional<std::string> {
        try {
            return gossip::ask(identity, contact, request, patience);
        } catch (const std::exception&) {
            return std::nullopt;  // a bad address, or no descriptor left
        }
    };
    std::vector<std::future<std::optional<std::string>>> replies;
    replies.reserve(contacts.size());
    for (const gossip::Contact& contact : contacts)
        replies.push_back(std::async(std::launch::async, ask, contact));

    std::vector<Answer> answers;
    for (std::size_t i = 0; i < contacts.size(); ++i) {
        if (const auto bytes = replies[i].get())
            answers.push_back({contacts[i], decode_greeting<HelloReply>(*bytes)});
    }
    return answers;
}

std::vector<gossip::Contact> find_moved(const std::vector<gossip::Contact>& peers, std::size_t most) {
    std::vector<gossip::Contact> moved;
    if (peers.empty()) return moved;
    for (const gossip::Sighting& seen : gossip::broadcast({})) {
        const auto known = std::ranges::find(peers, seen.contact.key, &gossip::Contact::key);
        if (known != peers.end() && *known != seen.contact && moved.size() < most)
            moved.push_back(seen.contact);
    }
    return moved;
}

Hearing weigh(const std::vector<Answer>& answers, const gossip::PublicKey& own_key, Run own_run,
              const PoolMemory& known) {
    Hearing hearing{.excluded = known.excluded};
    RosterMark newest_listing = RosterMark::of(known.roster);
    for (const auto& [from, reply] : answers) {
        if (from.key == own_key) {
            const Claim claim = reply ? reply->claim : Claim{.accepted = true};
            if (claim.run != own_run) hearing.twin = {from.address, claim};
            continue;
        }
        hearing.heard = true;
        if (!reply) continue;
        if (!reply->member) {
            hearing.excluded = std::max(hearing.excluded.value_or(RosterMark{}), reply->mark);
            continue;
        }
        hearing.listed = true;
        if (reply->roster && reply->mark > newest_listing) {
            newest_listing = reply->mark;
            hearing.roster = reply->roster;
        }
        if (Claim{.run = reply->your_run}.rank() > Claim{.run = hearing.latest_run}.rank())
            hearing.latest_run = reply->your_run;
        hearing.addresses.insert(reply->your_address);
        hearing.moved.insert(reply->moved.begin(), reply->moved.end());
        hearing.can_be_spared = hearing.can_be_spared || reply->can_spare_you;
    }
    if (hearing.excluded && *hearing.excluded <= newest_listing) hearing.excluded.reset();
    return hearing;
}

}  // namespace grid::node
