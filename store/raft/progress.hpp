#pragma once

#include <deque>

#include "store/raft/messages.hpp"
#include "store/raft/options.hpp"

namespace grid::store::raft {

// What a leader knows of one follower, and what it has sent there.
class Progress {
public:
    enum class Mode {
        streaming,  // entries go out without waiting for replies
        probing,    // empty appends look for the place where the logs agree
        snapshot,   // that place was compacted away; the probes go on as heartbeats
    };

    // Assumes that the follower lacks only the leader's `last` entry.
    Progress(Index last, Millis now) : next_(last), heard_at_(now), round_goal_(last), round_began_(now) {}

    Mode mode() const { return mode_; }
    Index flushed() const { return flushed_; }
    Index next() const { return next_; }
    Amount in_flight() const { return in_flight_; }
    bool heard_since(Millis time) const { return heard_at_ >= time; }
    // It holds all that the leader held at `time` or later.
    bool level_since(Millis time) const { return level_at_ && *level_at_ >= time; }
    // An append is due even if it has no entries.
    bool append_due(Index commit, Millis now) const;

    void on_sent(Amount amount, Index commit, Millis next_heartbeat);
    void on_heard(Millis now) { heard_at_ = now; }
    void on_accepted(const Accepted& reply, Index leader_last, Millis now);
    void on_rejected(const Rejected& reply, Index log_start);
    void on_compacted(Index log_start);

private:
    struct Batch {
        Index last = 0;
        Amount amount;
    };

    void probe(Mode mode, Index next);

    Mode mode_ = Mode::streaming;
    Index flushed_ = 0;  // the follower has the leader's log on disk up to here
    Index next_;         // the first entry that was not sent
    Index commit_sent_ = 0;
    std::deque<Batch> batches_;  // sent and not flushed
    Amount in_flight_;           // their sum
    Millis heartbeat_at_{};
    Millis heard_at_;

    // A busy leader is always ahead, so the lag is timed in rounds (thesis, 4.2.1). A round ends when the
    // follower has what the leader had as it began.
    Index round_goal_;
    Millis round_began_;
    std::optional<Millis> level_at_;
};

}  // namespace grid::store::raft
