#pragma once

// It includes RocksDB, so keep it out of other headers.

#include <rocksdb/env.h>
#include <rocksdb/file_system.h>

#include <mutex>

namespace grid::store {

// Keeps a failure of the write-ahead log from RocksDB, and drops all that is written to that log after it.
// Debian builds RocksDB with assertions, and a write that races with a failing flush would abort the process.
class LogGuard : public rocksdb::FileSystemWrapper {
public:
    LogGuard() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}

    // The first. A flush that RocksDB reports done counts only if there is none afterwards.
    rocksdb::IOStatus failure() const;

    const char* Name() const override { return "grid"; }
    rocksdb::IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                      std::unique_ptr<rocksdb::FSWritableFile>* file,
                                      rocksdb::IODebugContext* debug) override;

private:
    class File;

    mutable std::mutex mutex_;
    rocksdb::IOStatus failure_;
};

}  // namespace grid::store
