#include "store/rocks_database.hpp"

#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/write_batch_with_index.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "store/flush_queue.hpp"

namespace grid::store {
namespace {

// Range tombstones slow every read until they are compacted, so a few keys are erased one by one.
constexpr std::size_t max_erased_singly = 256;

void check(const rocksdb::Status& status, std::string_view action, const std::string& path) {
    if (status.ok()) return;
    throw Error{fmt::format("cannot {} the database in {}: {}", action, path, status.ToString()),
                "check that the disk has room and is sound, and that no other node uses the folder",
                "storage"};
}

// Most nodes are desktops that store little. The defaults take 76 MB of disk and as much memory.
rocksdb::Options small_footprint() {
    rocksdb::BlockBasedTableOptions tables;
    tables.block_cache = rocksdb::NewLRUCache(4 * mib);
    tables.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));  // bits per key: 1% false positives

    rocksdb::Options options;
    options.create_if_missing = true;
    options.manual_wal_flush = true;  // the loop's writes stay in memory
    options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(tables));
    options.write_buffer_size = 4 * mib;
    options.max_write_buffer_number = 2;
    options.compression = rocksdb::kLZ4Compression;
    options.allow_fallocate = false;
    options.max_open_files = 64;
    options.max_file_opening_threads = 1;
    options.max_log_file_size = mib;
    options.keep_log_file_num = 2;
    options.stats_dump_period_sec = 0;
    options.stats_persist_period_sec = 0;
    return options;
}

// The least key above all that start with `prefix`; empty if there is none.
std::string key_after(std::string_view prefix) {
    std::string key(prefix.substr(0, prefix.find_last_not_of('\xff') + 1));
    if (!key.empty()) ++key.back();
    return key;
}

// Read options that end an iterator at the prefix's end, before it wades through others' tombstones.
class PrefixBound {
public:
    explicit PrefixBound(std::string_view prefix) : end_(key_after(prefix)), end_slice_(end_) {
        if (!end_.empty()) options.iterate_upper_bound = &end_slice_;
    }
    PrefixBound(const PrefixBound&) = delete;

    rocksdb::ReadOptions options;

private:
    std::string end_;
    rocksdb::Slice end_slice_;
};

// Checks the prefix too, because the iterator over a pending batch ignores the bound.
rocksdb::Status visit_rows(rocksdb::Iterator* owned, std::string_view prefix, std::string_view from,
                           const Table::Visitor& visit) {
    const std::unique_ptr<rocksdb::Iterator> row(owned);
    for (row->Seek(std::max(prefix, from)); row->Valid() && row->key().starts_with(prefix); row->Next()) {
        if (!visit(row->key().ToStringView(), row->value().ToStringView())) break;
    }
    return row->status();
}

class RocksView : public View {
public:
    explicit RocksView(rocksdb::DB& db) : db_(db), snapshot_(db.GetSnapshot()) {}
    RocksView(const RocksView&) = delete;
    ~RocksView() override { db_.ReleaseSnapshot(snapshot_); }

    void scan(std::string_view prefix, std::string_view from, const Table::Visitor& visit) const override {
        PrefixBound bound(prefix);
        bound.options.snapshot = snapshot_;
        bound.options.fill_cache = false;  // each block is read once
        check(visit_rows(db_.NewIterator(bound.options), prefix, from, visit), "read", db_.GetName());
    }

private:
    rocksdb::DB& db_;
    const rocksdb::Snapshot* snapshot_;
};

// Runs `work` on its own thread, once for each wake() that finds it not already due.
class Worker {
public:
    explicit Worker(std::function<void()> work)
        : work_(std::move(work)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

    void wake() {
        {
            const std::lock_guard lock(mutex_);
            due_ = true;
        }
        woken_.notify_one();
    }

private:
    void run(const std::stop_token& stop) {
        std::unique_lock lock(mutex_);
        while (woken_.wait(lock, stop, [this] { return std::exchange(due_, false); })) {
            lock.unlock();
            work_();
            lock.lock();
        }
    }

    std::function<void()> work_;
    std::mutex mutex_;
    std::condition_variable_any woken_;
    bool due_ = false;
    std::jthread thread_;
};

class RocksDatabase : public Database {
public:
    RocksDatabase(std::unique_ptr<rocksdb::DB> db, Post post) : db_(std::move(db)), post_(std::move(post)) {
        flusher_.emplace([this] { flush_and_report(); });
    }

    // A failure here loses only what nobody was told is flushed.
    ~RocksDatabase() override {
        flusher_.reset();
        db_->FlushWAL(true).PermitUncheckedError();
    }

    std::optional<std::string> get(std::string_view key) const override {
        std::string value;
        const rocksdb::Status status = range_erased(key)
                                           ? turn_.GetFromBatch(db_->GetDBOptions(), key, &value)
                                           : turn_.GetFromBatchAndDB(db_.get(), {}, key, &value);
        if (status.IsNotFound()) return std::nullopt;
        check(status, "read", db_->GetName());
        return value;
    }

    void put(std::string_view key, std::string_view value) override {
        check(turn_.Put(key, value), "write to", db_->GetName());
    }

    void erase(std::string_view key) override { check(turn_.Delete(key), "write to", db_->GetName()); }

    void scan(std::string_view prefix, std::string_view from, const Visitor& visit) const override {
        const PrefixBound bound(prefix);
        auto* stored = range_erased(prefix) ? rocksdb::NewEmptyIterator() : db_->NewIterator(bound.options);
        const auto unless_erased = [&](std::string_view key, std::string_view value) {
            return (range_erased(key) && !get(key)) || visit(key, value);
        };
        check(visit_rows(turn_.NewIteratorWithBase(stored), prefix, from, unless_erased), "read",
              db_->GetName());
    }

    void erase_prefix(std::string_view prefix) override {
        const std::string end = key_after(prefix);
        if (!end.empty() && first_keys(prefix, max_erased_singly).size() == max_erased_singly) {
            check(turn_.GetWriteBatch()->DeleteRange(prefix, end), "write to", db_->GetName());
            erased_prefixes_.emplace_back(prefix);
        }
        // After a range deletion, these are only the keys in the batch's index.
        for (const std::string& key : first_keys(prefix, SIZE_MAX)) erase(key);
    }

    std::unique_ptr<View> view() const override { return std::make_unique<RocksView>(*db_); }

    void flush(std::function<void()> done) override { flushes_.ask(std::move(done)); }

    void end_turn() override {
        if (turn_.GetWriteBatch()->Count() > 0) {
            check(db_->Write({}, turn_.GetWriteBatch()), "write to", db_->GetName());
            turn_.Clear();
            erased_prefixes_.clear();
        }
        flushes_.end_turn();
        if (flushes_.start()) flusher_->wake();
    }

private:
    // The batch's index knows nothing of a range deletion, so reads in the same turn must look for one.
    bool range_erased(std::string_view key) const {
        return std::ranges::any_of(erased_prefixes_,
                                   [&](const auto& prefix) { return key.starts_with(prefix); });
    }

    std::vector<std::string> first_keys(std::string_view prefix, std::size_t limit) const {
        std::vector<std::string> keys;
        scan(prefix, {}, [&](std::string_view key, std::string_view) {
            keys.emplace_back(key);
            return keys.size() < limit;
        });
        return keys;
    }

    // On the flusher's thread.
    void flush_and_report() {
        post_([this, open = std::weak_ptr(open_), status = db_->FlushWAL(true)] {
            if (!open.expired()) on_flushed(status);
        });
    }

    // After a failure the flush stays under way for good: a second fsync may report success for lost data.
    void on_flushed(const rocksdb::Status& status) {
        check(status, "flush", db_->GetName());
        const auto callbacks = flushes_.finish();
        if (flushes_.start()) flusher_->wake();
        const std::weak_ptr open(open_);
        for (const auto& done : callbacks) {
            if (!open.expired()) done();
        }
    }

    std::unique_ptr<rocksdb::DB> db_;
    Post post_;
    // Mutable because RocksDB does not mark its reads const. Of two writes to a key, reads see the later.
    mutable rocksdb::WriteBatchWithIndex turn_{rocksdb::BytewiseComparator(), 0, /*overwrite_key=*/true};
    std::vector<std::string> erased_prefixes_;
    FlushQueue flushes_;
    std::shared_ptr<Done> open_ = std::make_shared<Done>();  // posted functions may outlive the database
    std::optional<Worker> flusher_;
};

}  // namespace

std::unique_ptr<Database> open_rocks_database(const std::string& path, Post post) {
    rocksdb::DB* db = nullptr;
    check(rocksdb::DB::Open(small_footprint(), path, &db), "open", path);
    return std::make_unique<RocksDatabase>(std::unique_ptr<rocksdb::DB>(db), std::move(post));
}

}  // namespace grid::store
