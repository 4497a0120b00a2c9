#pragma once

// It includes RocksDB, so keep it out of other headers.

#include <rocksdb/db.h>
#include <rocksdb/utilities/write_batch_with_index.h>

#include "store/table.hpp"

namespace grid::store {

// The least key above all that start with `prefix`; empty if there is none.
std::string key_after(std::string_view prefix);

// Writes that RocksDB has not been given, and reads that see them over what it has.
class Overlay {
public:
    explicit Overlay(rocksdb::DB& db, rocksdb::ReadOptions base = {}) : db_(db), base_(std::move(base)) {}

    rocksdb::Status get(std::string_view key, std::string& value) const;
    rocksdb::Status scan(std::string_view prefix, std::string_view from, const Table::Visitor& visit) const;

    void put(std::string_view key, std::string_view value);
    void erase(std::string_view key);
    // Hides RocksDB's keys with the prefix, but not the overlay's own. key_after(prefix) must exist.
    void erase_stored(std::string_view prefix);
    // Repeats the first `count` writes of another.
    void copy(const Overlay& other, std::size_t count);

    std::size_t count() const { return batch_.GetWriteBatch()->Count(); }
    std::size_t bytes() const { return batch_.GetWriteBatch()->GetDataSize(); }
    // Gives the writes to RocksDB, all or none, and keeps them if that fails.
    rocksdb::Status write();

private:
    bool range_erased(std::string_view key) const;

    rocksdb::DB& db_;
    rocksdb::ReadOptions base_;
    // Mutable because RocksDB does not mark its reads const. Of two writes to a key, reads see the later.
    mutable rocksdb::WriteBatchWithIndex batch_{rocksdb::BytewiseComparator(), 0, /*overwrite_key=*/true};
    std::vector<std::string> erased_prefixes_;
};

}  // namespace grid::store
