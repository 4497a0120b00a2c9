#pragma once

// Finding nodes on the local network, by UDP broadcast on default_port. An answer is only a hint: what counts
// is the key that is then proved at its address.

#include <optional>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "gossip/loop.hpp"
#include "gossip/token.hpp"

namespace grid::gossip {

struct Search {
    std::string invitation;  // its id, from a newcomer
    Bytes nonce;
    Bytes padding;  // so that no answer is longer than its question
    GRID_FIELDS(invitation, nonce, padding)
};

struct Sighting {
    Hash pool{};  // tag_of() it
    Contact contact;
    Hash proof{};  // proof_for() the search, if the node knows the invitation
    GRID_FIELDS(pool, contact, proof)
};

Hash tag_of(std::string_view pool);
Hash proof_for(const Search& search, const PublicKey& node, const Hash& proof_key);

// Answers every pool's searches, at a limited rate.
class Beacon {
public:
    using Answer = std::function<std::optional<Sighting>(const Search&)>;

    // Throws Error.
    Beacon(Loop& loop, Answer answer);

private:
    void on_datagrams();

    Answer answer_;
    Fd socket_;
    Watch watch_;
    Millis second_began_{};
    int answered_ = 0;  // since then
};

// Blocks for half a second. Finds nothing if this machine has no network.
std::vector<Sighting> broadcast(Search search);

}  // namespace grid::gossip
