#pragma once

// What a node keeps in state/ beside its database: it must outlast that, or be read before it is opened.

#include <map>

#include "node/advert.hpp"
#include "store/pool/roster.hpp"

namespace grid::node {

// Tells a file from its copies, but stays as it is when the file is moved.
struct FileStamp {
    std::uint64_t inode = 0;
    std::int64_t born = 0;  // in nanoseconds; 0 where the filesystem does not say
    bool operator==(const FileStamp&) const = default;
    GRID_FIELDS(inode, born)
};
FileStamp stamp_of(const std::string& path);

// The recent starts of this folder.
struct Lineage {
    std::vector<Run> runs;  // oldest first
    FileStamp key_file;
    GRID_FIELDS(runs, key_file)

    // False if only another copy of the folder can have had that run.
    bool admits(Run run) const;
    void add(Run run);
};

// Of two rosters of a pool, the greater is the newer.
struct RosterMark {
    store::Epoch epoch;
    std::uint64_t version = 0;
    auto operator<=>(const RosterMark&) const = default;
    GRID_FIELDS(epoch, version)

    static RosterMark of(const store::Roster& roster) { return {roster.epoch, roster.version}; }
};

struct PoolMemory {
    store::Roster roster;
    std::map<NodeId, Run> runs;          // each peer's latest
    std::optional<RosterMark> excluded;  // a newer roster that does not list this node
    GRID_FIELDS(roster, runs, excluded)
};

// The saves are atomic and flushed, and throw Error. A file that is not there loads as an empty value, and
// one that is damaged as nothing.
std::optional<Lineage> load_lineage(const std::string& state_folder);
void save_lineage(const std::string& state_folder, const Lineage& lineage);
std::optional<PoolMemory> load_pool_memory(const std::string& state_folder);
void save_pool_memory(const std::string& state_folder, const PoolMemory& memory);

// The folder's format; 0 if it does not say. Throws Error if this release cannot read it. Writes nothing.
std::uint32_t check_format(const std::string& state_folder);
void save_format(const std::string& state_folder, std::uint32_t level, const std::string& release);

}  // namespace grid::node
