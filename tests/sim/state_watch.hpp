#pragma once

#include <array>
#include <set>

#include "store/pool/state_keys.hpp"
#include "store/queue/model.hpp"
#include "store/records.hpp"

namespace grid::sim {

// Follows the replicated state in one database row by row, so that no check has to read all of it.
class StateWatch {
public:
    void on_row(std::string_view key, std::string_view value, bool comes) {
        if (key == record_key && comes)
            second_generation_ = decode<std::pair<std::uint64_t, bool>>(value).second;
        if (key.front() != 'S' && key.front() != 'T') return;
        const std::hash<std::string_view> hash;
        const std::string_view inner = key.substr(1);
        const std::size_t row = (hash(inner) | 1U) * (hash(value) + 1);
        digests_.at(key.front() == 'T' ? 1 : 0) += comes ? row : -row;

        using enum store::StateKey;
        const auto kind = static_cast<store::StateKey>(inner.front());
        if (kind == batch || kind == inputs || kind == latest || kind == earlier)
            touched_.insert(store::key_number(inner, 0));
    }

    // Of the current state's keys and values.
    std::size_t digest() const { return digests_.at(second_generation_ ? 1 : 0); }
    // Those whose record, inputs or attempts have changed since the last call.
    std::set<store::BatchId> take_touched() { return std::exchange(touched_, {}); }

private:
    static constexpr std::string_view record_key = "Ra";  // see store/raft/state.cpp

    std::array<std::size_t, 2> digests_{};
    bool second_generation_ = false;
    std::set<store::BatchId> touched_;
};

}  // namespace grid::sim
