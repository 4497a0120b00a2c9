#pragma once

#include "store/pool/state_keys.hpp"
#include "store/records.hpp"

namespace grid::store {

// Whether the request with this random number was applied, wholly or in part. It was checked before that.
inline bool has_begun(const Table& state, std::uint64_t request) {
    return state.get(key(StateKey::answer, request)).has_value();
}

}  // namespace grid::store
