#pragma once

#include <map>
#include <optional>
#include <random>
#include <set>
#include <variant>
#include <vector>

#include "store/raft/log.hpp"
#include "store/raft/progress.hpp"

namespace grid::store::raft {

// The protocol of Ongaro's thesis, "Consensus: Bridging Theory and Practice", whose sections the comments
// cite. Events and the time go in; changes to the log, messages and a commit index come out.
//
// It assumes that messages are well_formed() and truly name their sender, that a crash keeps a prefix of
// the log's changes with all that were flushed, and that a node that loses more takes a new id
// or is in doubt.
// Clocks affect only how soon things happen.
class Core {
public:
    // `commit` is an index known to be committed.
    Core(NodeId self, Log& log, Index commit, std::uint64_t seed, Millis now, const Options& options);

    void found();
    void start_over(Position start, const Config& config);
    void step_down();
    void set_time(Millis now);
    void tick();
    void receive(NodeId from, const Message& message);
    // After Log::end_flush().
    void on_flushed();
    // Queues a message of the snapshot transfer.
    void send(NodeId to, Message message);
    // This turn's messages, with at most one append for each follower.
    std::vector<Envelope> take_messages();

    NodeId self() const { return self_; }
    Term term() const { return log_.ballot().term; }
    Index commit() const { return commit_; }
    NodeId leader() const;
    // Leads, and has committed an entry of its own term.
    bool established() const;

    // For leaders; store/replica.hpp describes them.
    std::optional<Index> propose(Bytes command);
    bool change(const Config& config);
    void transfer_to(NodeId voter);
    bool caught_up(NodeId node) const;
    std::optional<NodeId> best_successor() const;
    // No follower that answers needs an entry up to here.
    Index replicated() const;
    std::set<NodeId> needing_snapshot() const;

    // After receive(): the chunk is the leader's, and of a snapshot that this node needs.
    bool needs(NodeId from, const Chunk& chunk) const;
    // The final such chunk has replaced the state.
    void restore(const Chunk& chunk);

private:
    struct Follower {
        NodeId leader = no_node;
        Millis heard_at{};
        Index matched = 0;  // the log equals the leader's up to here
        bool reply_due = false;
    };
    // Asks for pre-votes, then for votes. Votes still count once a new round of pre-votes has begun, so
    // an election succeeds even if the voters' disks are slower than the timeout.
    struct Candidate {
        std::set<NodeId> pre_votes;
        std::set<NodeId> votes;  // empty unless it stands in the current term
    };
    struct Transfer {
        NodeId target = no_node;
        Millis deadline{};
        Millis invite_at{};
    };
    struct Leader {
        Index term_start = 0;
        std::map<NodeId, Progress> followers;
        std::optional<Transfer> transfer;
    };

    // A new leader may stand still while it loads a huge queue. So would its successor, and so on for ever,
    // unless new leaders are given longer each time that a replaced one turns out to be alive.
    struct Probation {
        Term term = 0;
        Millis heard_for{};
        int false_alarms = 0;  // since a leader was last heard steadily
        Term last_false_alarm = 0;
    };

    // core.cpp
    bool disruptive(NodeId from, const Message& message) const;
    void answer_stale(NodeId from, const Message& message);
    Follower* follow(NodeId sender);
    void on(NodeId from, const Append& append);
    void on(NodeId from, const Chunk& chunk);
    void on(NodeId, const Outdated&) {}  // its term says it all
    void store_entries(Follower& follower, const Append& append);

    // elections.cpp
    Millis patience() const;
    void note_leader_heard(Millis silence);
    void note_false_alarm(Term replaced);
    void restart_election_timer();
    bool may_stand() const;
    bool loyal() const;
    bool is_majority(const std::set<NodeId>& nodes) const;
    void ask_voters(const Message& request);
    void canvass();
    void stand(bool invited);
    void on(NodeId from, const PreVoteRequest& request);
    void on(NodeId from, const PreVote& reply);
    void on(NodeId from, const VoteRequest& request);
    void on(NodeId from, const Vote& reply);
    void on(NodeId from, const TakeOver& invitation);

    // leading.cpp
    void become_leader();
    void track_members(Leader& leader);
    void tick(Leader& leader);
    bool accepting() const;
    bool retiring() const;
    bool answers(const Progress& follower) const;
    Progress* heard_from(NodeId follower);
    void on(NodeId from, const Accepted& reply);
    void on(NodeId from, const Rejected& reply);
    void on(NodeId from, const ChunkWanted& reply);
    void advance_commit(Leader& leader);
    void replicate(Leader& leader);
    void send_append(NodeId to, Progress& follower);

    NodeId self_;
    Log& log_;
    Options options_;
    std::mt19937_64 random_;
    std::variant<Follower, Candidate, Leader> role_ = Follower{};
    Index commit_;
    std::vector<Envelope> outbox_;

    Millis clock_reading_;
    Millis now_{};  // time spent running, which leaves out stalls
    Millis election_at_{};
    Probation probation_;
};

}  // namespace grid::store::raft
