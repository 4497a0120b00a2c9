#pragma once

// A node asks its peers what they know of it. The question goes outside the pool's own traffic, so it works
// before the node takes part, and after the pool has stopped listening to it.

#include <set>

#include "node/daemon/side_files.hpp"

namespace grid::node {

struct Hello {
    Bytes pool;
    RosterMark roster;
    // As the node advertises them, once it is accepted. Gossip is slower, and does not reach a node whose
    // address peers have wrong.
    Run run;
    std::string address;
    GRID_FIELDS(pool, roster, run, address)
};

// Of two nodes that run with one key, the greater stays.
struct Claim {
    bool accepted = false;  // a peer has found nothing against it
    Run run;
    auto rank() const { return std::tuple(accepted, run.number, run.id); }
    GRID_FIELDS(accepted, run)
};

struct HelloReply {
    RosterMark mark;
    bool member = false;                  // a key that is not gets nothing more
    std::optional<store::Roster> roster;  // if it is newer than the asker's
    Run your_run;
    std::string your_address;
    std::map<NodeId, std::string> moved;  // live members that are not where the roster has them
    bool can_spare_you = false;           // the other voters are a majority, and have a coordinator
    Claim claim;                          // the answering node's own
    GRID_FIELDS(mark, member, roster, your_run, your_address, moved, can_spare_you, claim)
};

std::string encode_hello(const Hello& hello);
std::string encode_hello(const HelloReply& reply);
// Nothing if it is some other message.
std::optional<Hello> decode_hello(std::string_view message);

struct Answer {
    gossip::Contact from;
    std::optional<HelloReply> reply;  // nothing from a release that knows no hello, or from another pool
};

// Asks them all at once, and blocks for a second at most. Those that do not answer are left out.
std::vector<Answer> greet(const gossip::Identity& identity, const std::vector<gossip::Contact>& contacts,
                          const Hello& hello);

// Searches the local network for these peers, and blocks. Returns some of those that seem to be at another
// address.
std::vector<gossip::Contact> find_moved(const std::vector<gossip::Contact>& peers, std::size_t most);

// What some answers come to.
struct Hearing {
    struct Twin {
        std::string address;
        Claim claim;
    };

    bool heard = false;   // any peer
    bool listed = false;  // by a peer
    std::optional<RosterMark> excluded;
    std::optional<store::Roster> roster;
    std::optional<Twin> twin;         // another process with this node's key
    Run latest_run;                   // of this node's key
    std::set<std::string> addresses;  // at which peers look for this node
    std::map<NodeId, std::string> moved;
    bool can_be_spared = false;
};

// `known` is what the node remembered before it asked. Only the newest roster says whether it is a member.
Hearing weigh(const std::vector<Answer>& answers, const gossip::PublicKey& own_key, Run own_run,
              const PoolMemory& known);

}  // namespace grid::node
