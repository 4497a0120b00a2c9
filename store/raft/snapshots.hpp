#pragma once

// Moves the state to a follower that the log can no longer reach, one acknowledged chunk at a time. A
// chunk is named by its first key, and the receiver always answers with the key that it wants next, so
// lost, repeated and late messages cost at most a chunk each.

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "store/raft/log.hpp"
#include "store/raft/state.hpp"

namespace grid::store::raft {

class SnapshotSender {
public:
    SnapshotSender(const Log& log, const State& state, const Options& options)
        : log_(log), state_(state), options_(options) {}

    // Keeps a transfer going to each of `followers` and to nobody else. Returns the chunks that are due.
    std::vector<Envelope> serve(const std::set<NodeId>& followers, Millis now);
    void on_wanted(NodeId from, const ChunkWanted& wanted);

private:
    struct Transfer {
        Term term = 0;
        Snapshot snapshot;
        std::string from;
        std::optional<Millis> sent_at;
    };

    bool of_use(const Transfer& transfer) const;
    Chunk read_chunk(const Transfer& transfer) const;

    const Log& log_;
    const State& state_;
    Options options_;
    std::map<NodeId, Transfer> transfers_;
};

class SnapshotReceiver {
public:
    explicit SnapshotReceiver(State& state) : state_(state) {}

    // Returns the reply, or nothing once the snapshot is complete and has replaced the state.
    std::optional<ChunkWanted> on_chunk(const Chunk& chunk);
    // Frees a part of a snapshot that a new term or the log has overtaken.
    void discard_if_overtaken(Term term);

private:
    State& state_;
    std::optional<ChunkWanted> wanted_;  // present while something is staged
};

}  // namespace grid::store::raft
