#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "store/database.hpp"
#include "store/raft/messages.hpp"
#include "store/raft/options.hpp"

namespace grid::store {

using raft::Config;
using raft::Index;
using raft::Term;

// One node's copy of the replicated log and of the state built from it. It has no socket, clock or thread.
// Outside any configuration it does nothing until a peer calls on it.
class Replica {
public:
    using Options = raft::Options;

    // These may call the Replica's const methods, state() and propose(), and nothing else of it.
    struct Host {
        virtual ~Host() = default;
        // From end_turn(). Best effort.
        virtual void send(NodeId to, raft::Message message) = 0;
        // From end_turn(), for committed entries in order; indexes have gaps. Write the effects to state():
        // they are stored in the same turn as applied(), so a restart neither repeats nor skips any.
        virtual void apply(Index index, std::string_view entry) = 0;
        virtual void apply_config(Index index, const Config& config) = 0;
        // From receive(): a snapshot has replaced state(), and applied() has jumped.
        virtual void restored() = 0;
        // True once all earlier terms' entries are applied; false before any later term's entry is. What
        // was proposed and not yet applied may then still be committed, or never.
        virtual void leading_changed(bool leading) = 0;
    };

    // Resumes from what the database holds. Calls no method of the host.
    Replica(NodeId self, Database& database, Host& host, std::uint64_t seed, Millis now,
            Options options = {});
    ~Replica();

    // Starts a new pool with this node as its only voter. Throws Error if there is a log already.
    void found();

    // Call at least once per heartbeat.
    void tick(Millis now);
    void receive(NodeId from, const raft::Message& message, Millis now);
    // Applies, sends and asks for a flush. Call it before each Database::end_turn(), and see that a turn
    // follows every other call that is not const, and every flush.
    void end_turn(Millis now);

    // Nothing unless leading(), nor during a transfer. Throws Error above raft::max_command_bytes.
    std::optional<Index> propose(std::string entry);
    // False if it must wait: as for propose(), and while changing(). Throws Error unless `config` has a
    // voter and adds or removes at most one. A leader that gives up its vote hands over on commit.
    bool change(const Config& config);
    // Asks another voter to take over. If that has not happened in two election timeouts, work resumes.
    void transfer_to(NodeId voter);

    // This node is the leader, and has applied an entry of its own term.
    bool leading() const;
    // no_node if none was heard lately.
    NodeId leader() const;
    Term term() const;
    // The latest in the log, committed or not. A node that was removed while away keeps an old one.
    const Config& config() const;
    // config() is not applied yet.
    bool changing() const;
    // On the leader: `node` answers, and is less than an election timeout behind.
    bool caught_up(NodeId node) const;
    // On the leader: of the other voters that answer, the one with the most log.
    std::optional<NodeId> best_successor() const;
    // During apply(), the entry being applied.
    Index applied() const;
    // The replicated keys. The reference outlasts snapshots. Write only from apply() and apply_config().
    Table& state();

private:
    struct Parts;
    std::shared_ptr<Parts> parts_;  // flush callbacks hold it weakly
};

using Host = Replica::Host;

}  // namespace grid::store
