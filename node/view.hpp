#pragma once

#include <set>

#include "gossip/membership.hpp"
#include "job/batch.hpp"
#include "node/api/messages.hpp"
#include "node/calls.hpp"
#include "store/pool/roster.hpp"

namespace grid::node {

// What a node gossips about itself. What changes with every job goes to the coordinator instead.
struct Advert {
    std::string address;
    job::Attributes attributes;
    std::string only_owner;  // set by a node that an ordinary user runs
    std::string problem;     // why it runs no jobs
    bool leaving = false;
    GRID_FIELDS(address, attributes, only_owner, problem, leaving)
};

// The pool as this node knows it without the log: the roster, who is alive, and who coordinates.
class View : private gossip::Membership::Host {
public:
    View(NodeId self, Environment& environment, Calls& calls, std::uint64_t seed);

    std::function<void(NodeId)> on_peer;  // its liveness or advert changed
    std::function<void()> on_coordinator;

    // Takes up the roster that was stored, if there is one.
    void start();
    void tick() { membership_.tick(environment_.now()); }
    void advertise(const Advert& advert) { membership_.set_advert(encode(advert)); }
    void say_goodbye() { membership_.leave(); }

    const store::Roster& roster() const { return roster_; }
    // Keeps it if it is this pool's, and newer.
    void adopt(store::Roster roster);
    // Tells every member who coordinates, and the roster: sooner than gossip would.
    void announce();

    // The last one heard of; it may be dead.
    NodeId coordinator() const { return hint_.coordinator; }
    void learn_coordinator(std::uint64_t term, NodeId coordinator);

    gossip::Liveness liveness(NodeId node) const;
    bool alive(NodeId node) const { return liveness(node) == gossip::Liveness::alive; }
    bool left(NodeId node) const;
    std::optional<Advert> advert(NodeId node) const;
    // Alive, and not about to stop.
    bool staying(NodeId node) const { return alive(node) && !leaving_.contains(node); }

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

    NodeId self_;
    Environment& environment_;
    Calls& calls_;
    gossip::Membership membership_;
    store::Roster roster_;
    gossip::Hint hint_;
    std::set<NodeId> leaving_;
    std::uint64_t fetching_version_ = 0;  // of the roster
};

}  // namespace grid::node
