#pragma once

#include <map>

#include "node/environment.hpp"

namespace grid::node {

// Actions for later, run at the first tick after their time.
class Timers {
public:
    using Id = std::pair<Millis, std::uint64_t>;

    explicit Timers(Environment& environment) : environment_(environment) {}

    Id after(Millis delay, std::function<void()> action) {
        // Never due in the tick that sets it, so that a tick always ends.
        const Id id{environment_.now() + std::max(delay, 1ms), ++serial_};
        due_.emplace(id, std::move(action));
        return id;
    }

    void cancel(Id id) { due_.erase(id); }

    void every(Millis period, std::function<void()> action) {
        after(period, [this, period, action = std::move(action)] {
            action();
            every(period, action);
        });
    }

    void tick() {
        const Millis now = environment_.now();
        while (!due_.empty() && due_.begin()->first.first <= now) due_.extract(due_.begin()).mapped()();
    }

private:
    Environment& environment_;
    std::map<Id, std::function<void()>> due_;
    std::uint64_t serial_ = 0;
};

}  // namespace grid::node
