#pragma once

// What the copies of the log say to each other. The network may lose, delay, repeat and reorder these, but
// must name the sender truly. A message holds about Options::message_bytes, plus one entry or one pair.

#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "base/fields.hpp"
#include "base/node_id.hpp"
#include "base/units.hpp"

namespace grid::store::raft {

using Index = std::uint64_t;  // the first entry is 1
using Term = std::uint64_t;

inline constexpr std::uint64_t max_command_bytes = mib;

// Who keeps the log. Learners copy it and do not vote.
struct Config {
    std::set<NodeId> voters;
    std::set<NodeId> learners;
    GRID_FIELDS(voters, learners)

    bool contains(NodeId node) const { return voters.contains(node) || learners.contains(node); }
    bool operator==(const Config&) const = default;
};

// A leader's first entry. Committing it commits all that the leader inherited.
struct TermStart {
    GRID_FIELDS()
};

struct Entry {
    Term term = 0;
    std::variant<TermStart, Bytes, Config> content;
    GRID_FIELDS(term, content)
};

// Names an entry, and with it the whole log up to there. The greater position is the more up to date.
struct Position {
    Term term = 0;
    Index index = 0;
    GRID_FIELDS(term, index)

    auto operator<=>(const Position&) const = default;
};

// "Would you vote for me in the term after this one?" It binds nobody.
struct PreVoteRequest {
    Term term = 0;
    Position last;
    GRID_FIELDS(term, last)
};

// Pre-votes and votes are sent only when granted.
struct PreVote {
    Term term = 0;
    GRID_FIELDS(term)
};

struct VoteRequest {
    Term term = 0;
    Position last;
    bool invited = false;  // by the leader, so loyalty to that leader is no reason to refuse
    GRID_FIELDS(term, last, invited)
};

struct Vote {
    Term term = 0;
    GRID_FIELDS(term)
};

// With no entries, a heartbeat or a probe.
struct Append {
    Term term = 0;
    Position previous;
    std::vector<Entry> entries;
    Index commit = 0;
    GRID_FIELDS(term, previous, entries, commit)
};

// The follower's log equals the leader's up to `matched`, and survives a crash up to `flushed`.
struct Accepted {
    Term term = 0;
    Index matched = 0;
    Index flushed = 0;
    GRID_FIELDS(term, matched, flushed)
};

// The follower lacks the leader's entry `previous`, and suggests trying after `hint`.
struct Rejected {
    Term term = 0;
    Index previous = 0;
    Index hint = 0;
    GRID_FIELDS(term, previous, hint)
};

// The leader invites a follower to stand for election at once.
struct TakeOver {
    Term term = 0;
    GRID_FIELDS(term)
};

// The keys from `from` up to `next` of the state as it was after the entry `last`.
struct Chunk {
    Term term = 0;
    Position last;
    Config config;
    Bytes from;  // empty in the first chunk
    std::vector<std::pair<Bytes, Bytes>> pairs;
    std::optional<Bytes> next;  // absent in the final chunk
    GRID_FIELDS(term, last, config, from, pairs, next)
};

// Acknowledges all keys below `from` of the snapshot at `index`.
struct ChunkWanted {
    Term term = 0;
    Index index = 0;
    Bytes from;
    GRID_FIELDS(term, index, from)
};

// Answers a request from an earlier term.
struct Outdated {
    Term term = 0;
    GRID_FIELDS(term)
};

using Message = std::variant<PreVoteRequest, PreVote, VoteRequest, Vote, Append, Accepted, Rejected, TakeOver,
                             Chunk, ChunkWanted, Outdated>;

struct Envelope {
    NodeId to = no_node;
    Message message;
};

Term term_of(const Message& message);
// What an entry counts for against limits in bytes: no less than its encoding.
std::uint64_t size_of(const Entry& entry);
// It has a voter, and names each node once.
bool well_formed(const Config& config);
// False for what no correct peer would send, whatever its state.
bool well_formed(const Message& message);

}  // namespace grid::store::raft
