#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/units.hpp"
#include "gossip/messages.hpp"

namespace grid::gossip {

struct Peer {
    Liveness liveness = Liveness::suspect;
    bool left = false;  // down because it said goodbye
    Bytes advert;       // empty until known; kept while the peer is down
};

// Who is alive, and what each node advertises: SWIM (Das, Gupta and Motivala, 2002) with the refinements of
// Lifeguard (Dadgar, Phillips and Currey, 2018). It has no socket, clock or thread. Messages may be lost,
// repeated or reordered, but their sender must be authentic.
class Membership {
public:
    class Host {
    public:
        virtual ~Host() = default;
        // Must not call back into the Membership.
        virtual void send(NodeId to, Message message) = 0;
        // These two come last in a call, and may use the Membership freely.
        virtual void changed(NodeId node) = 0;           // what find() gives for it, self included
        virtual void heard(NodeId from, Hint hint) = 0;  // each message from a node of the roster
    };

    static constexpr Millis tick_period = 50ms;

    // `incarnation` should exceed all that earlier runs of this node reached. Does not call the host.
    Membership(NodeId self, std::uint64_t incarnation, Host& host, std::uint64_t seed, Millis now);
    ~Membership();

    // Only these nodes exist, besides self. A new one is suspect until heard of, or down after 5 s.
    void set_roster(const std::vector<NodeId>& roster, Millis now);
    // A change to either of these starts to spread at the next tick; the same value again costs nothing.
    void set_advert(Bytes advert);  // throws Error if over max_advert_bytes
    void set_hint(Hint hint);

    void tick(Millis now);
    void receive(NodeId from, const Message& message, Millis now);
    // Says goodbye, and is silent from then on.
    void leave();

    // Null outside the roster. Valid until the next set_roster.
    const Peer* find(NodeId node) const;

private:
    class Protocol;
    std::unique_ptr<Protocol> protocol_;
};

}  // namespace grid::gossip
