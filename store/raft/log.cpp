#include "store/raft/log.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/text.hpp"

namespace grid::store::raft {
namespace {

constexpr std::string_view ballot_key = "Rb";
constexpr std::string_view configs_key = "Rc";
constexpr std::string_view doubt_key = "Rd";
constexpr std::string_view entry_prefix = "Re";
constexpr std::string_view extent_key = "Rx";

// One compaction holds up the loop for some milliseconds. At 20 a second they outrun any writer.
constexpr Amount compaction_step{8192, 16 * mib};

// Big-endian, so that keys sort as indexes do.
std::string entry_key(Index index) {
    std::string key(entry_prefix);
    for (int shift = 56; shift >= 0; shift -= 8) key.push_back(static_cast<char>(index >> shift));
    return key;
}

template <class T>
T load(const Table& table, std::string_view key, T initial = {}) {
    const auto value = table.get(key);
    return value ? decode<T>(*value) : initial;
}

}  // namespace

Log::Log(Database& database, Amount cached)
    : database_(database),
      ballot_(load<Ballot>(database, ballot_key)),
      extent_(load<Extent>(database, extent_key)),
      doubt_(load<Doubt>(database, doubt_key)),
      configs_(load(database, configs_key, std::map<Index, Config>{{0, Config{}}})),
      cache_limit_(cached),
      flushed_{ballot_, extent_.last.index} {}

void Log::set_ballot(Ballot ballot) {
    GRID_ASSERT(ballot.term > ballot_.term || (ballot.term == ballot_.term && ballot_.vote == no_node));
    ballot_ = ballot;
    database_.put(ballot_key, encode(ballot_));
}

void Log::note_lost_writes(Database& database) { database.put(doubt_key, encode(Doubt{.open = true})); }

void Log::end_doubt(Position floor, NodeId leader) {
    doubt_ = {.floor = floor};
    database_.put(doubt_key, encode(doubt_));
    if (floor.term > ballot_.term || (floor.term == ballot_.term && ballot_.vote == no_node))
        set_ballot({floor.term, leader});
}

void Log::start_over(Position start, const Config& config) {
    doubt_ = {.open = doubt_.open && start.index == 0};
    database_.put(doubt_key, encode(doubt_));
    ballot_ = {start.term};
    database_.put(ballot_key, encode(ballot_));
    reset(start, config);
    // No flush that began before says anything of this log, even if its terms come round again.
    flushed_.ballot = {.term = UINT64_MAX};
    for (Mark& mark : flushing_) mark.ballot = flushed_.ballot;
}

Entry Log::read(Index index) const {
    const Entry* entry = cached(index);
    return entry ? *entry : decode<Entry>(stored(index));
}

Term Log::term_at(Index index) const {
    if (index == start().index) return start().term;
    if (index == last().index) return last().term;
    const Entry* entry = cached(index);
    return entry ? entry->term : read(index).term;
}

bool Log::holds(Position position) const {
    return position.index >= start().index && position.index <= last().index &&
           term_at(position.index) == position.term;
}

const Config& Log::config_at(Index index) const {
    GRID_ASSERT(index >= start().index);
    return std::prev(configs_.upper_bound(index))->second;
}

void Log::append(Entry entry) {
    extent_.last = {entry.term, last().index + 1};
    const std::string value = encode(entry);
    database_.put(entry_key(last().index), value);
    extent_.bytes += value.size();
    save_extent();
    if (const auto* config = std::get_if<Config>(&entry.content)) {
        configs_[last().index] = *config;
        save_configs();
    }
    cache_bytes_ += size_of(entry);
    cache_.push_back(std::move(entry));
    trim_cache();
}

void Log::truncate_after(Index index) {
    const Position new_last{term_at(index), index};
    for (Index dropped = last().index; dropped > index; --dropped) {
        extent_.bytes -= stored(dropped).size();
        database_.erase(entry_key(dropped));
        if (cache_.empty()) continue;
        cache_bytes_ -= size_of(cache_.back());
        cache_.pop_back();
    }
    extent_.last = new_last;
    save_extent();
    configs_.erase(configs_.upper_bound(index), configs_.end());
    save_configs();
    lower_marks(index);
}

void Log::compact(Index limit, Amount kept) {
    Amount dropped;
    const auto more_to_drop = [&] {
        const Amount left{size().entries - dropped.entries, size().bytes - dropped.bytes};
        return start().index + dropped.entries < limit && left.exceeds(kept) &&
               !dropped.exceeds(compaction_step);
    };
    if (!more_to_drop()) return;
    database_.scan(entry_prefix, entry_key(start().index + 1), [&](std::string_view, std::string_view value) {
        dropped = {dropped.entries + 1, dropped.bytes + value.size()};
        return more_to_drop();
    });

    const Index through = start().index + dropped.entries;
    const Position new_start{term_at(through), through};
    for (Index index = start().index + 1; index <= through; ++index) database_.erase(entry_key(index));
    extent_.start = new_start;
    extent_.bytes -= dropped.bytes;
    save_extent();
    configs_.erase(configs_.begin(), std::prev(configs_.upper_bound(through)));
    save_configs();
    trim_cache();
}

void Log::reset(Position start, const Config& config) {
    database_.erase_prefix(entry_prefix);
    extent_ = {start, start, 0};
    save_extent();
    configs_ = {{start.index, config}};
    save_configs();
    trim_cache();
    lower_marks(0);
}

bool Log::begin_flush() {
    const Mark mark{ballot_, last().index};
    if (mark == (flushing_.empty() ? flushed_ : flushing_.back())) return false;
    flushing_.push_back(mark);
    return true;
}

void Log::end_flush() {
    GRID_ASSERT(!flushing_.empty());
    flushed_ = flushing_.front();
    flushing_.pop_front();
}

const Entry* Log::cached(Index index) const {
    GRID_ASSERT(index > start().index && index <= last().index);
    const Index from_end = last().index - index;
    return from_end < cache_.size() ? &cache_[cache_.size() - 1 - from_end] : nullptr;
}

std::string Log::stored(Index index) const {
    auto value = database_.get(entry_key(index));
    if (!value) throw DatabaseDamaged(fmt::format("the database lacks log entry {}", index));
    return std::move(*value);
}

void Log::trim_cache() {
    while (cache_.size() > size().entries || Amount{cache_.size(), cache_bytes_}.exceeds(cache_limit_)) {
        cache_bytes_ -= size_of(cache_.front());
        cache_.pop_front();
    }
}

// A flush that began before a truncation says nothing about the entries that now have those indexes.
void Log::lower_marks(Index index) {
    flushed_.index = std::min(flushed_.index, index);
    for (Mark& mark : flushing_) mark.index = std::min(mark.index, index);
}

void Log::save_extent() { database_.put(extent_key, encode(extent_)); }

void Log::save_configs() { database_.put(configs_key, encode(configs_)); }

}  // namespace grid::store::raft
