#pragma once

#include <memory>

#include "store/database.hpp"
#include "store/raft/messages.hpp"

namespace grid::store::raft {

// The replicated keys as they were after one entry.
struct Snapshot {
    std::unique_ptr<View> view;
    std::string prefix;
    Index index = 0;
};

// Reads a snapshot as a Table. It must not be written to.
class SnapshotTable : public Table {
public:
    explicit SnapshotTable(Snapshot snapshot) : snapshot_(std::move(snapshot)) {}

    std::optional<std::string> get(std::string_view key) const override;
    void put(std::string_view key, std::string_view value) override;
    void erase(std::string_view key) override;
    void scan(std::string_view prefix, std::string_view from, const Visitor& visit) const override;

private:
    Snapshot snapshot_;
};

// The replicated keys, and how much of the log they reflect. They live under one of two prefixes: a
// snapshot is staged under the other, and one write makes that the current one.
class State : public Table {
public:
    explicit State(Database& database);

    std::optional<std::string> get(std::string_view key) const override;
    void put(std::string_view key, std::string_view value) override;
    void erase(std::string_view key) override;
    void scan(std::string_view prefix, std::string_view from, const Visitor& visit) const override;

    Index applied() const { return record_.applied; }
    void set_applied(Index index);
    // Of the last turn that ended.
    Snapshot snapshot() const;

    void stage(std::string_view key, std::string_view value);
    void discard_staged();
    void switch_to_staged(Index applied);
    std::uint64_t stagings() const { return stagings_; }

private:
    struct Record {
        Index applied = 0;
        bool second_generation = false;
        GRID_FIELDS(applied, second_generation)
    };

    std::string current(std::string_view key) const;
    std::string staged(std::string_view key) const;

    Database& database_;
    Record record_;
    std::uint64_t stagings_ = 0;
};

}  // namespace grid::store::raft
