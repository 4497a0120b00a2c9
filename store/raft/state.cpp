#include "store/raft/state.hpp"

#include "base/codec.hpp"

namespace grid::store::raft {
namespace {

constexpr std::string_view record_key = "Ra";

std::string key_in(bool second_generation, std::string_view key) {
    return std::string(second_generation ? "T" : "S").append(key);
}

}  // namespace

std::optional<std::string> SnapshotTable::get(std::string_view key) const {
    std::optional<std::string> found;
    scan(key, key, [&](std::string_view at, std::string_view value) {
        if (at == key) found = value;
        return false;
    });
    return found;
}

void SnapshotTable::put(std::string_view /*key*/, std::string_view /*value*/) { GRID_ASSERT(false); }

void SnapshotTable::erase(std::string_view /*key*/) { GRID_ASSERT(false); }

void SnapshotTable::scan(std::string_view prefix, std::string_view from, const Visitor& visit) const {
    const std::string& own = snapshot_.prefix;
    snapshot_.view->scan(
        own + std::string(prefix), own + std::string(from),
        [&](std::string_view key, std::string_view value) { return visit(key.substr(own.size()), value); });
}

State::State(Database& database) : database_(database) {
    if (const auto stored = database.get(record_key)) record_ = decode<Record>(*stored);
    discard_staged();
}

std::optional<std::string> State::get(std::string_view key) const { return database_.get(current(key)); }

void State::put(std::string_view key, std::string_view value) { database_.put(current(key), value); }

void State::erase(std::string_view key) { database_.erase(current(key)); }

void State::scan(std::string_view prefix, std::string_view from, const Visitor& visit) const {
    database_.scan(current(prefix), current(from),
                   [&](std::string_view key, std::string_view value) { return visit(key.substr(1), value); });
}

void State::set_applied(Index index) {
    record_.applied = index;
    database_.put(record_key, encode(record_));
}

Snapshot State::snapshot() const {
    auto view = database_.view();
    Record record;
    view->scan(record_key, {}, [&](std::string_view, std::string_view value) {
        record = decode<Record>(value);
        return false;
    });
    return {std::move(view), key_in(record.second_generation, {}), record.applied};
}

void State::stage(std::string_view key, std::string_view value) { database_.put(staged(key), value); }

void State::discard_staged() {
    ++stagings_;
    database_.erase_prefix(staged({}));
}

void State::switch_to_staged(Index applied) {
    record_.second_generation = !record_.second_generation;
    set_applied(applied);
    discard_staged();
}

std::string State::current(std::string_view key) const { return key_in(record_.second_generation, key); }

std::string State::staged(std::string_view key) const { return key_in(!record_.second_generation, key); }

}  // namespace grid::store::raft
