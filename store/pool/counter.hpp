#pragma once

#include "store/pool/state_keys.hpp"
#include "store/records.hpp"

namespace grid::store {

inline std::uint64_t counted(const Table& table, Counter counter) {
    return load<std::uint64_t>(table, key(StateKey::counter, counter)).value_or(0);
}

inline std::uint64_t count_up(Table& table, Counter counter) {
    const std::uint64_t next = counted(table, counter) + 1;
    save(table, key(StateKey::counter, counter), next);
    return next;
}

}  // namespace grid::store
