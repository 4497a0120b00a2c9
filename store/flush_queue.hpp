#pragma once

#include <functional>
#include <utility>
#include <vector>

namespace grid::store {

// Who waits for which flush of a Database. One flush serves all whose turns ended before it began.
class FlushQueue {
public:
    using Callbacks = std::vector<std::function<void()>>;

    void ask(std::function<void()> done) { in_this_turn_.push_back(std::move(done)); }

    void end_turn() {
        for (auto& done : in_this_turn_) waiting_.push_back(std::move(done));
        in_this_turn_.clear();
    }

    // True if the caller must now begin a flush.
    bool start() {
        if (under_way() || waiting_.empty()) return false;
        served_.swap(waiting_);
        return true;
    }

    bool under_way() const { return !served_.empty(); }
    Callbacks finish() { return std::exchange(served_, {}); }

private:
    Callbacks in_this_turn_;
    Callbacks waiting_;
    Callbacks served_;
};

}  // namespace grid::store
