#pragma once

// What Membership says to its peers.

#include <cstdint>
#include <variant>
#include <vector>

#include "base/fields.hpp"
#include "base/node_id.hpp"

namespace grid::gossip {

enum class Liveness : std::uint8_t { alive, suspect, down };

// What the sender knows of the log. Gossip carries it without reading it.
struct Hint {
    std::uint64_t term = 0;
    NodeId coordinator = no_node;
    std::uint64_t roster_version = 0;

    bool operator==(const Hint&) const = default;
    GRID_FIELDS(term, coordinator, roster_version)
};

// What the sender believes about one node.
struct Rumour {
    NodeId node = no_node;
    std::uint64_t incarnation = 0;  // only the node itself raises it; 0 until it is first heard of
    Liveness liveness = Liveness::alive;
    bool left = false;
    std::uint64_t advert_version = 0;  // of the copy that the sender holds, and will hand over on Fetch
    std::vector<NodeId> accusers;      // whose own probes of a suspect failed
    GRID_FIELDS(node, incarnation, liveness, left, advert_version, accusers)
};

struct Advert {
    NodeId node = no_node;
    std::uint64_t version = 0;
    Bytes bytes;
    GRID_FIELDS(node, version, bytes)
};

// Nothing beyond the message's rumours and hint.
struct News {
    GRID_FIELDS()
};
struct Ping {
    std::uint64_t probe = 0;  // 0 if no probe waits for the Ack
    GRID_FIELDS(probe)
};
struct Ack {
    std::uint64_t probe = 0;
    std::uint64_t digest = 0;  // of all that the sender believes
    GRID_FIELDS(probe, digest)
};
// Asks for a Ping on the sender's behalf, and for an Ack or a Nack in return.
struct PingFor {
    std::uint64_t probe = 0;
    NodeId target = no_node;
    GRID_FIELDS(probe, target)
};
struct Nack {
    std::uint64_t probe = 0;
    GRID_FIELDS(probe)
};
// The message's rumours are a page of all that the sender believes.
struct Sync {
    bool wants_reply = false;
    GRID_FIELDS(wants_reply)
};
struct Fetch {
    std::vector<NodeId> nodes;
    GRID_FIELDS(nodes)
};
struct Adverts {
    std::vector<Advert> adverts;
    GRID_FIELDS(adverts)
};

// At most max_gossip_bytes when encoded.
struct Message {
    using Body = std::variant<News, Ping, Ack, PingFor, Nack, Sync, Fetch, Adverts>;

    Body body;
    Hint hint;
    std::vector<Rumour> rumours;  // the first is about the sender
    GRID_FIELDS(body, hint, rumours)
};

inline constexpr std::size_t max_advert_bytes = std::size_t{16} * 1024;
inline constexpr std::size_t max_gossip_bytes = std::size_t{64} * 1024;

}  // namespace grid::gossip
