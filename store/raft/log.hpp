#pragma once

#include <deque>
#include <map>

#include "store/database.hpp"
#include "store/raft/messages.hpp"
#include "store/raft/options.hpp"

namespace grid::store::raft {

struct Ballot {
    Term term = 0;
    NodeId vote = no_node;
    GRID_FIELDS(term, vote)

    bool operator==(const Ballot&) const = default;
};

// What Raft must not forget: the ballot, the entries and the configurations among them. Every change goes
// to the database at once, and the log knows how much of that has been flushed.
class Log {
public:
    // Reads three small records, and no entry.
    Log(Database& database, Amount cached);

    const Ballot& ballot() const { return ballot_; }
    void set_ballot(Ballot ballot);

    // Replica::in_doubt() and Replica::resume() describe these.
    static void note_lost_writes(Database& database);
    bool in_doubt() const { return doubt_.open; }
    void end_doubt(Position floor, NodeId leader);
    // The least log that this node may vote for.
    Position vouched() const { return std::max(last(), doubt_.floor); }

    // The last entry that was compacted away. The log holds those after it.
    Position start() const { return extent_.start; }
    Position last() const { return extent_.last; }
    Amount size() const { return {last().index - start().index, extent_.bytes}; }
    Entry read(Index index) const;
    // Also knows start()'s.
    Term term_at(Index index) const;
    bool holds(Position position) const;

    // A configuration is in force from its own index on. Empty before the first.
    const Config& config_at(Index index) const;
    const Config& config() const { return configs_.rbegin()->second; }
    Index config_index() const { return configs_.rbegin()->first; }

    void append(Entry entry);
    void truncate_after(Index index);
    // Drops the oldest entries, none after `limit`, while the log exceeds `kept`.
    void compact(Index limit, Amount kept);
    // Drops everything, to go on from a snapshot.
    void reset(Position start, const Config& config);

    // Begins a log that owes nothing to this one. A doubt lasts unless the new one has a start.
    void start_over(Position start, const Config& config);

    // False if nothing needs a flush. Otherwise, one end_flush() follows when it is done, in order.
    bool begin_flush();
    void end_flush();
    Index flushed_index() const { return flushed_.index; }
    bool ballot_flushed() const { return flushed_.ballot == ballot_; }

private:
    struct Extent {
        Position start;
        Position last;
        std::uint64_t bytes = 0;  // as stored
        GRID_FIELDS(start, last, bytes)
    };
    struct Doubt {
        bool open = false;
        Position floor;
        GRID_FIELDS(open, floor)
    };
    // What a flush makes durable.
    struct Mark {
        Ballot ballot;
        Index index = 0;
        bool operator==(const Mark&) const = default;
    };

    const Entry* cached(Index index) const;
    std::string stored(Index index) const;
    void trim_cache();
    void lower_marks(Index index);
    void save_extent();
    void save_configs();

    Database& database_;
    Ballot ballot_;
    Extent extent_;
    Doubt doubt_;
    // Never empty: the first is in force at start().
    std::map<Index, Config> configs_;

    Amount cache_limit_;
    std::deque<Entry> cache_;  // ends at last()
    std::uint64_t cache_bytes_ = 0;

    Mark flushed_;
    std::deque<Mark> flushing_;
};

}  // namespace grid::store::raft
