#pragma once

#include <set>

#include "gossip/membership.hpp"
#include "node/advert.hpp"
#include "node/api/messages.hpp"
#include "node/calls.hpp"
#include "store/pool/roster.hpp"

namespace grid::node {

// The pool as this node knows it without the log: the roster, who is alive, and who coordinates.
class View : private gossip::Membership::Host {
public:
    View(NodeId self, Environment& environment, Calls& calls, std::uint64_t seed);

    std::function<void(NodeId)> on_peer;  // its liveness or advert changed
    std::function<void()> on_coordinator;
    std::function<void()> on_epoch;

    // Takes up the roster that was stored, if there is one.
    void start();
    void tick() { membership_.tick(environment_.now()); }
    void advertise(const Advert& advert) { membership_.set_advert(encode(advert)); }
    void say_goodbye() { membership_.leave(); }

    const store::Roster& roster() const { return roster_; }
    // Keeps it if it is this pool's, newer, and has this node in it.
    void adopt(store::Roster roster);
    // Takes it, whatever the last one was.
    void replace(store::Roster roster);
    // Tells every member who coordinates, and the roster: sooner than gossip would.
    void announce();
    // Tells every member of the epoch. Those that miss this are told when they next speak.
    void announce_epoch();

    // The last one heard of; it may be dead.
    NodeId coordinator() const { return hint_.coordinator; }
    void learn_coordinator(std::uint64_t term, NodeId coordinator);

    gossip::Liveness liveness(NodeId node) const;
    bool alive(NodeId node) const { return liveness(node) == gossip::Liveness::alive; }
    bool left(NodeId node) const;
    // Null until it is heard from. Valid until the next call that is not const.
    const Advert* advert(NodeId node) const;
    // Alive, and not about to stop.
    bool staying(NodeId node) const {
        return alive(node) && advert(node) != nullptr && !advert(node)->leaving;
    }
    // Staying, with a sound disk and a release that reads the pool's format.
    bool fit(NodeId node) const;
    // Removed, or down for longer than a restart takes: its vote and its copies should be replaced.
    bool lost(NodeId node) const;
    bool always_on(NodeId node) const { return advert(node) == nullptr || !advert(node)->desktop; }
    bool in_use(NodeId node) const { return advert(node) != nullptr && !advert(node)->owner.empty(); }
    std::string zone(NodeId node) const;

    // Why an administrator, or the machine itself, has taken it out of service.
    std::vector<std::string> drained_for(NodeId node) const;

    // It is not known to be down, or unable to vote.
    bool may_vote(NodeId node) const;
    bool lacks_majority() const;
    // Why no coordinator answers, with the names of the missing voters.
    Error unavailable() const;
    // Everything but the free resources, which only the coordinator knows.
    api::NodeStatus status_of(NodeId node) const;

private:
    void send(NodeId to, gossip::Message message) override;
    void changed(NodeId node) override;
    void heard(NodeId from, gossip::Hint hint) override;
    void use(store::Roster roster);
    void tell_of_epoch(NodeId node);

    NodeId self_;
    Environment& environment_;
    Calls& calls_;
    gossip::Membership membership_;
    store::Roster roster_;
    gossip::Hint hint_;
    std::map<NodeId, Advert> adverts_;
    std::map<NodeId, Millis> down_since_;
    std::map<NodeId, Millis> told_of_epoch_at_;
    std::uint64_t fetching_version_ = 0;  // of the roster
};

}  // namespace grid::node
