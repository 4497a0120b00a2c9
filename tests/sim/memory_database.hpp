#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "store/database.hpp"
#include "store/flush_queue.hpp"

namespace grid::sim {

// A Database whose flushes end, and whose machine crashes, when the simulator says so.
class MemoryDatabase : public store::Database {
public:
    std::optional<std::string> get(std::string_view key) const override {
        const auto found = rows_.find(key);
        return found == rows_.end() ? std::nullopt : std::optional(found->second);
    }

    void put(std::string_view key, std::string_view value) override {
        this_turn_.push_back({std::string(key), set(key, std::string(value))});
    }

    void erase(std::string_view key) override {
        this_turn_.push_back({std::string(key), set(key, std::nullopt)});
    }

    void scan(std::string_view prefix, std::string_view from, const Visitor& visit) const override {
        scan_rows(rows_, prefix, from, visit);
    }

    void erase_prefix(std::string_view prefix) override {
        auto row = rows_.lower_bound(prefix);
        while (row != rows_.end() && row->first.starts_with(prefix)) erase((row++)->first);
    }

    std::unique_ptr<store::View> view() const override {
        auto copy = std::make_unique<Copy>();
        copy->rows = rows_;
        for (auto old = this_turn_.rbegin(); old != this_turn_.rend(); ++old) {
            if (old->value) {
                copy->rows.insert_or_assign(old->key, *old->value);
            } else {
                copy->rows.erase(old->key);
            }
        }
        return copy;
    }

    void flush(std::function<void()> done) override { flushes_.ask(std::move(done)); }

    void end_turn() override {
        if (!this_turn_.empty()) unflushed_.push_back(std::exchange(this_turn_, {}));
        flushes_.end_turn();
        start_flush();
    }

    // A flush is under way, and waits for complete_flush().
    bool flushing() const { return flushes_.under_way(); }

    // Ends the flush under way, if any, starts the next, and runs the callbacks.
    void complete_flush() {
        for (; turns_in_flush_ > 0; --turns_in_flush_) keep_oldest_unflushed();
        const auto callbacks = flushes_.finish();
        start_flush();
        for (const auto& done : callbacks) done();
    }

    // Loses the unfinished turn, the callbacks, and all but the first `kept` of the unflushed turns.
    void crash_keeping(std::size_t kept) {
        undo(std::exchange(this_turn_, {}));
        for (; unflushed_.size() > kept; unflushed_.pop_back()) undo(unflushed_.back());
        while (!unflushed_.empty()) keep_oldest_unflushed();
        turns_in_flush_ = 0;
        flushes_ = {};
    }

    // `random` is a generator such as std::mt19937_64.
    template <class Random>
    void crash(Random& random) {
        crash_keeping(random() % (unflushed_.size() + 1));
    }

    // After a crash: loses that many more turns, as a disk does that lied about its flushes.
    void roll_back(std::size_t turns) {
        for (; turns > 0 && !flushed_.empty(); --turns, flushed_.pop_back()) undo(flushed_.back());
    }

    // Some key with this prefix is there, and no crash can take it away.
    bool has_durably(std::string_view prefix) const {
        const auto writes = [](const Turn& turn, std::string_view key) {
            return std::ranges::any_of(turn, [&](const auto& old) { return old.key == key && !old.value; });
        };
        bool found = false;
        scan(prefix, {}, [&](std::string_view key, std::string_view /*value*/) {
            found = !writes(this_turn_, key) &&
                    std::ranges::none_of(unflushed_, [&](const Turn& turn) { return writes(turn, key); });
            return !found;
        });
        return found;
    }

    // Told of each row that comes or goes, for whatever reason. To overwrite is to do both.
    std::function<void(std::string_view key, std::string_view value, bool comes)> on_row;

    static constexpr std::size_t longest_roll_back = 200;

private:
    using Rows = std::map<std::string, std::string, std::less<>>;
    struct Overwritten {
        std::string key;
        std::optional<std::string> value;
    };
    using Turn = std::vector<Overwritten>;

    struct Copy : store::View {
        Rows rows;
        void scan(std::string_view prefix, std::string_view from, const Visitor& visit) const override {
            scan_rows(rows, prefix, from, visit);
        }
    };

    static void scan_rows(const Rows& rows, std::string_view prefix, std::string_view from,
                          const Visitor& visit) {
        auto row = rows.lower_bound(std::max(prefix, from));
        while (row != rows.end() && row->first.starts_with(prefix) && visit(row->first, row->second)) ++row;
    }

    // Returns what was there.
    std::optional<std::string> set(std::string_view key, std::optional<std::string> value) {
        const auto row = rows_.lower_bound(key);
        std::optional<std::string> old;
        if (row != rows_.end() && row->first == key) old = std::move(row->second);
        if (on_row && old) on_row(key, *old, false);
        if (on_row && value) on_row(key, *value, true);
        if (old && value) {
            row->second = std::move(*value);
        } else if (value) {
            rows_.emplace_hint(row, key, std::move(*value));
        } else if (old) {
            rows_.erase(row);
        }
        return old;
    }

    void undo(const Turn& turn) {
        for (auto old = turn.rbegin(); old != turn.rend(); ++old) set(old->key, old->value);
    }

    void keep_oldest_unflushed() {
        flushed_.push_back(std::move(unflushed_.front()));
        unflushed_.pop_front();
        if (flushed_.size() > longest_roll_back) flushed_.pop_front();
    }

    void start_flush() {
        if (flushes_.start()) turns_in_flush_ = unflushed_.size();
    }

    Rows rows_;
    Turn this_turn_;
    std::deque<Turn> flushed_, unflushed_;
    std::size_t turns_in_flush_ = 0;  // the first of unflushed_
    store::FlushQueue flushes_;
};

}  // namespace grid::sim
