#pragma once

#include <map>

#include "node/environment.hpp"

namespace grid::node {

enum class DiskState : std::uint8_t {
    sound,
    low,      // the database still writes, but files are refused
    stalled,  // it does not, and no flush will end in this run of the node
};

// The state of the node's disk, and flushes that fail rather than wait for one that has stalled.
class Storage {
public:
    explicit Storage(store::Database& database) : database_(database) {}

    DiskState state() const { return state_; }
    const std::string& reason() const { return reason_; }

    void set(DiskState state, std::string reason) {
        state_ = state;
        reason_ = std::move(reason);
        if (state != DiskState::stalled) return;
        for (const auto& waiter : std::exchange(waiting_, {})) waiter.second(refusal());
    }

    void flush(Then<Done> then) {
        if (state_ == DiskState::stalled) return then(refusal());
        waiting_[++serial_] = std::move(then);
        database_.flush([this, serial = serial_] {
            if (const auto waiter = waiting_.extract(serial)) waiter.mapped()(Done{});
        });
    }

private:
    Error refusal() const { return {reason_, "free some space there, or use another machine", "system"}; }

    store::Database& database_;
    DiskState state_ = DiskState::sound;
    std::string reason_;
    std::map<std::uint64_t, Then<Done>> waiting_;
    std::uint64_t serial_ = 0;
};

}  // namespace grid::node
