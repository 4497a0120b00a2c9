#pragma once

#include <functional>

#include "gossip/loop.hpp"

namespace grid::gossip {

// A Loop that a test can run until something has happened.
class TestLoop : public Loop {
public:
    TestLoop() {
        every(2ms, [this] {
            if (done_ && done_()) stop();
        });
    }

    // False if it has not happened after a time that only a failing test reaches.
    bool run_until(const std::function<bool()>& condition) {
        const Millis deadline = steady_now() + 30s;
        bool happened = false;
        done_ = [&] { return (happened = happened || condition()) || steady_now() > deadline; };
        run();
        done_ = nullptr;
        return happened;
    }

private:
    std::function<bool()> done_;
};

}  // namespace grid::gossip
