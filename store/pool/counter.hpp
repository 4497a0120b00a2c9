#pragma once

#include "base/units.hpp"
#include "store/pool/state_keys.hpp"
#include "store/records.hpp"

namespace grid::store {

inline std::uint64_t counted(const Table& table, Counter counter) {
    return load<std::uint64_t>(table, key(StateKey::counter, counter)).value_or(0);
}

inline void set_count(Table& table, Counter counter, std::uint64_t value) {
    save(table, key(StateKey::counter, counter), value);
}

inline Millis counted_time(const Table& table, Counter counter) { return Millis(counted(table, counter)); }

inline std::uint64_t count_up(Table& table, Counter counter) {
    const std::uint64_t next = counted(table, counter) + 1;
    set_count(table, counter, next);
    return next;
}

}  // namespace grid::store
