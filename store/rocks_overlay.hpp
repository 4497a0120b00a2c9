#pragma once

// It includes RocksDB, so keep it out of other headers.

#include <rocksdb/db.h>

#include <map>

#include "store/table.hpp"

namespace grid::store {

// The least key above all that start with `prefix`; empty if there is none.
std::string key_after(std::string_view prefix);

// Writes that RocksDB has not been given, and reads that see them over what it has. It keeps only the last
// write of each key, and hands them over in order, which RocksDB takes far quicker than as they came.
class Overlay {
public:
    explicit Overlay(rocksdb::DB& db, rocksdb::ReadOptions base = {}) : db_(db), base_(std::move(base)) {}
    // Over an overlay that outlives it.
    explicit Overlay(const Overlay* below) : db_(below->db_), below_(below) {}

    rocksdb::Status get(std::string_view key, std::string& value) const;
    rocksdb::Status scan(std::string_view prefix, std::string_view from, const Table::Visitor& visit) const;

    // Nothing erases it.
    void set(std::string_view key, std::optional<std::string_view> value);
    // key_after(prefix) must exist.
    void erase_prefix(std::string_view prefix);
    // Repeats the writes of another.
    void copy(const Overlay& other);
    void clear();

    // Of all its writes, even those that were replaced.
    std::size_t bytes() const { return bytes_; }
    // Gives the writes to RocksDB, all or none, and keeps them if that fails.
    rocksdb::Status write();

private:
    rocksdb::Status scan_below(std::string_view prefix, std::string_view from,
                               const Table::Visitor& visit) const;
    bool range_erased(std::string_view key) const;

    rocksdb::DB& db_;
    rocksdb::ReadOptions base_;
    const Overlay* below_ = nullptr;
    std::vector<std::string> erased_prefixes_;  // before any of the rows was written
    std::map<std::string, std::optional<std::string>, std::less<>> rows_;
    std::size_t bytes_ = 0;
};

}  // namespace grid::store
