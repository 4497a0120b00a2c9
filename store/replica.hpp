#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "store/database.hpp"
#include "store/raft/messages.hpp"
#include "store/raft/options.hpp"
#include "store/raft/state.hpp"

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
    // The state as of the last turn that ended.
    raft::Snapshot snapshot() const;
    raft::Position last() const;

    // After note_lost_writes(). It may have forgotten a vote or an entry, so it ignores its peers.
    bool in_doubt() const;
    // Ends the doubt. `floor` is an entry that was proposed after the doubt began, and committed. All that
    // this node can have promised is then in the log up to there, and it votes as if it had that log.
    void resume(raft::Position floor, NodeId leader);

    // These two break with the old log, so its other copies must never be heard again.
    // Drops the log and the state.
    void forget();
    // Applies the whole log, committed or not; or switches to the staged state. Then this node is the only
    // voter of a log that begins with that state, which may be written to in this turn.
    void seize(bool staged);
    void stage(std::string_view key, std::string_view value);
    void discard_staged();
    // Moves whenever what was staged is discarded, as it is when a snapshot arrives.
    std::uint64_t stagings() const;

private:
    struct Parts;
    std::shared_ptr<Parts> parts_;  // flush callbacks hold it weakly
};

using Host = Replica::Host;

// For whoever opens a database. It lacks writes that were flushed, but is as it stood at the end of some
// turn.
void note_lost_writes(Database& database);
// It lacks writes from any time, so its log and state are dropped too.
void note_damage(Database& database);

}  // namespace grid::store
