#pragma once

#include <deque>

#include "node/context.hpp"

namespace grid::node {

// Lets a few pieces of work go on at once, in order. A flood then waits here, where it costs the coordinator
// nothing, and where a refusal is sure to have changed nothing.
class Turnstile {
public:
    Turnstile(Context& context, std::size_t width, Millis patience)
        : context_(context), room_(width), patience_(patience) {
        context.timers.every(patience / 10, [this] { admit(); });
    }

    // Fails with "busy" after `patience`. Otherwise leave() must follow.
    void enter(Then<Done> then) {
        waiting_.emplace_back(context_.now() + patience_, std::move(then));
        admit();
    }
    void leave() {
        ++room_;
        admit();
    }

private:
    void admit() {
        // Work that ends at once must not deepen the stack.
        if (std::exchange(admitting_, true)) return;
        while (!waiting_.empty() && (room_ > 0 || waiting_.front().first <= context_.now())) {
            const Then<Done> then = std::move(waiting_.front().second);
            waiting_.pop_front();
            if (room_ == 0) {
                then(Error{"this node has too many submits waiting", "try again in a moment", "busy"});
            } else {
                --room_;
                then(Done{});
            }
        }
        admitting_ = false;
    }

    Context& context_;
    std::size_t room_;
    Millis patience_;
    bool admitting_ = false;
    std::deque<std::pair<Millis, Then<Done>>> waiting_;
};

}  // namespace grid::node
