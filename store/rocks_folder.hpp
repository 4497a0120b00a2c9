#pragma once

// It includes RocksDB, so keep it out of other headers.

#include <rocksdb/db.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "store/rocks_log_guard.hpp"

namespace grid::store {

// Only what says that the files are wrong: never a full disk, a permission, a lock or a newer RocksDB.
bool is_damage(const rocksdb::Status& status);
// For a read. The kernel has already tried again before it reports a bad sector.
bool is_unreadable(const rocksdb::Status& status);
Error storage_error(std::string_view action, const std::string& path, const rocksdb::Status& status);

// A database's files: opens them, and finds out what they have lost.
//
// RocksDB takes a damaged log for one that a crash cut short, and silently drops the rest. So a *mark* in
// a file outside its folder follows the flushes, and a database that is behind its mark has lost writes.
class RocksFolder {
public:
    struct Opened {
        std::unique_ptr<rocksdb::DB> db;
        std::string stall;  // it is read-only, for lack of room
        std::string loss;
        bool salvaged = false;  // it may lack writes from any time, not only the last ones
    };

    explicit RocksFolder(std::string path) : path_(std::move(path)) {}

    // The database must be closed before this goes. Finds the same loss again until settle() is called.
    // Throws Error.
    Opened open(const std::shared_ptr<rocksdb::EventListener>& listener, bool existed);
    // Call once a note of the loss is durable, with the database's last sequence number. Throws Error.
    void settle(std::uint64_t sequence);
    // RocksDB itself never reports one: see LogGuard.
    rocksdb::Status log_failure() const { return guard_->failure(); }
    // From any thread, after a flush. A mark that lags, or cannot be written, only hides a loss.
    void mark(std::uint64_t sequence) const;

private:
    struct Findings {
        std::string damage;
        std::uint64_t reach = 0;  // the last sequence number before any gap
    };

    Findings inspect(std::uint64_t marked, bool existed) const;
    void keep_copy() const;
    void salvage() const;
    std::string aside() const { return path_ + ".damaged"; }

    std::string path_;
    Fd mark_file_;
    std::shared_ptr<LogGuard> guard_ = std::make_shared<LogGuard>();
    std::unique_ptr<rocksdb::Env> env_ = rocksdb::NewCompositeEnv(guard_);
};

}  // namespace grid::store
