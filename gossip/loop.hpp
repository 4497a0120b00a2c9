#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/units.hpp"

namespace grid::gossip {

// Keeps a descriptor watched for as long as it lives. It may be destroyed from its own handler, and must
// be destroyed before its Loop.
class Watch {
public:
    Watch() = default;
    Watch(Watch&&) noexcept = default;
    Watch& operator=(Watch&& other) noexcept;
    ~Watch();

    explicit operator bool() const { return state_ != nullptr; }
    // Calls the handler once more, after other ready handlers, whether or not the descriptor is readable.
    void call_soon();

private:
    friend class Loop;
    struct State;
    std::shared_ptr<State> state_;
};

// The event loop. Handlers run on the thread that calls run(); only post() and stop() suit other threads.
class Loop {
public:
    using Handler = std::function<void()>;

    Loop();
    ~Loop();

    // Returns after stop(), or throws what a handler threw. Either way it may be called again.
    void run();
    void stop();
    void post(Handler handler);

    // These three last as long as the loop. Beats missed in a stall are not made up.
    void every(Millis period, Handler handler);
    void on_signal(const std::vector<int>& signals, Handler handler);
    // Runs after each bounded burst of ready handlers, and so always before the loop sleeps or stops.
    void after_events(Handler hook);

    // Calls the handler whenever `fd` is readable or at its end, and now and then when it is not. Makes
    // `fd` non-blocking, and keeps its file open until the Watch is gone.
    [[nodiscard]] Watch watch(int fd, Handler handler);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace grid::gossip
