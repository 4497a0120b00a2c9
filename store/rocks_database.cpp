#include "store/rocks_database.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "store/flush_queue.hpp"
#include "store/records.hpp"
#include "store/replica.hpp"
#include "store/rocks_folder.hpp"
#include "store/rocks_overlay.hpp"

namespace grid::store {
namespace {

// Range tombstones slow every read until they are compacted, so a few keys are erased one by one.
constexpr std::size_t max_erased_singly = 256;

// Remembers damage, whichever thread finds it, and whatever becomes of the exception there.
class Alarm : public rocksdb::EventListener {
public:
    void OnBackgroundError(rocksdb::BackgroundErrorReason, rocksdb::Status* status) override {
        hear(*status);
    }

    void hear(const rocksdb::Status& status) {
        if (is_damage(status)) raise(status);
    }

    // Never an Error, which would pass for a command's refusal and make this copy of the state differ.
    void check_read(const rocksdb::Status& status, const rocksdb::DB& db) {
        if (status.ok()) return;
        if (!is_unreadable(status))
            throw std::runtime_error(storage_error("read", db.GetName(), status).message);
        raise(status);
        throw DatabaseDamaged(status.ToString());
    }

    std::string damage() const {
        const std::lock_guard lock(mutex_);
        return damage_;
    }

private:
    void raise(const rocksdb::Status& status) {
        const std::lock_guard lock(mutex_);
        damage_ = status.ToString();
    }

    mutable std::mutex mutex_;
    std::string damage_;
};

class RocksView : public View {
public:
    // It shows the writes of `unwritten` too.
    RocksView(rocksdb::DB& db, Alarm& alarm, const Overlay& unwritten)
        : db_(db), alarm_(alarm), snapshot_(db.GetSnapshot()), rows_(db, options()) {
        rows_.copy(unwritten);
    }
    RocksView(const RocksView&) = delete;
    ~RocksView() override { db_.ReleaseSnapshot(snapshot_); }

    void scan(std::string_view prefix, std::string_view from, const Table::Visitor& visit) const override {
        alarm_.check_read(rows_.scan(prefix, from, visit), db_);
    }

private:
    rocksdb::ReadOptions options() const {
        rocksdb::ReadOptions options;
        options.snapshot = snapshot_;
        options.fill_cache = false;  // each block is read once
        return options;
    }

    rocksdb::DB& db_;
    Alarm& alarm_;
    const rocksdb::Snapshot* snapshot_;
    Overlay rows_;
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

class RocksDatabase final : public DiskDatabase {
public:
    RocksDatabase(const std::string& path, Post post, bool existed)
        : folder_(path), opened_(folder_.open(alarm_, existed)), post_(std::move(post)) {
        if (!opened_.loss.empty()) opened_.salvaged ? note_damage(*this) : note_lost_writes(*this);
        write_turn();
        if (!stalled() && !opened_.loss.empty()) stall_unless(flush_log());
        if (!stalled()) folder_.settle(db_.GetLatestSequenceNumber());
        flusher_.emplace([this] { flush_and_report(); });
    }

    // A failure here loses only what nobody was told is flushed.
    ~RocksDatabase() override {
        flusher_.reset();
        if (!stalled()) flush_and_mark().PermitUncheckedError();
    }

    std::optional<std::string> get(std::string_view key) const override {
        std::string value;
        const rocksdb::Status status = turn_.get(key, value);
        if (status.IsNotFound()) return std::nullopt;
        alarm_->check_read(status, db_);
        return value;
    }

    void scan(std::string_view prefix, std::string_view from, const Visitor& visit) const override {
        alarm_->check_read(turn_.scan(prefix, from, visit), db_);
    }

    void put(std::string_view key, std::string_view value) override { turn_.set(key, value); }
    void erase(std::string_view key) override { turn_.set(key, std::nullopt); }

    void erase_prefix(std::string_view prefix) override {
        if (!key_after(prefix).empty() &&
            keys_of(*this, prefix, max_erased_singly).size() == max_erased_singly)
            return turn_.erase_prefix(prefix);
        erase_all(*this, prefix);
    }

    std::unique_ptr<View> view() const override {
        return std::make_unique<RocksView>(db_, *alarm_, unwritten_);
    }

    void flush(std::function<void()> done) override {
        if (!stalled()) flushes_.ask(std::move(done));
    }

    void end_turn() override {
        write_turn();
        if (stalled()) return;
        flushes_.end_turn();
        if (flushes_.start()) flusher_->wake();
    }

    bool flush_now() override {
        write_turn();
        if (!stalled()) stall_unless(flush_and_mark());
        return !stalled();
    }

    std::string loss() const override { return opened_.loss; }
    std::string stall() const override { return opened_.stall; }
    std::size_t stalled_bytes() const override { return stalled() ? unwritten_.bytes() + turn_.bytes() : 0; }
    std::string damage() const override { return alarm_->damage(); }

private:
    bool stalled() const { return !opened_.stall.empty(); }

    // For good: after a failure, a second fsync may report success for data that was lost.
    void stall_unless(const rocksdb::Status& status) {
        if (status.ok() || stalled()) return;
        alarm_->hear(status);
        opened_.stall = status.ToString();
    }

    void write_turn() {
        if (!stalled()) stall_unless(turn_.write());
        stall_unless(folder_.log_failure());
        unwritten_.copy(turn_);
        turn_.clear();
    }

    rocksdb::Status flush_log() {
        const rocksdb::Status status = db_.FlushWAL(true);
        return status.ok() ? folder_.log_failure() : status;
    }

    rocksdb::Status flush_and_mark() {
        const std::uint64_t covered = db_.GetLatestSequenceNumber();
        rocksdb::Status status = flush_log();
        if (status.ok()) folder_.mark(covered);
        return status;
    }

    // On the flusher's thread.
    void flush_and_report() {
        post_([this, open = std::weak_ptr(open_), status = flush_and_mark()] {
            if (!open.expired()) on_flushed(status);
        });
    }

    void on_flushed(const rocksdb::Status& status) {
        stall_unless(status);
        if (stalled()) return;
        const auto callbacks = flushes_.finish();
        if (flushes_.start()) flusher_->wake();
        const std::weak_ptr open(open_);
        for (const auto& done : callbacks) {
            if (!open.expired()) done();
        }
    }

    std::shared_ptr<Alarm> alarm_ = std::make_shared<Alarm>();
    RocksFolder folder_;
    RocksFolder::Opened opened_;
    rocksdb::DB& db_ = *opened_.db;
    Post post_;
    Overlay unwritten_{db_};  // the turns that have ended since a stall
    Overlay turn_{&unwritten_};
    FlushQueue flushes_;
    std::shared_ptr<Done> open_ = std::make_shared<Done>();  // posted functions may outlive the database
    std::optional<Worker> flusher_;
};

}  // namespace

std::unique_ptr<DiskDatabase> open_rocks_database(const std::string& path, Post post, bool existed) {
    return std::make_unique<RocksDatabase>(path, std::move(post), existed);
}

}  // namespace grid::store
