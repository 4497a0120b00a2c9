#include "gossip/loop.hpp"

#include <fcntl.h>

#include <csignal>
#include <list>
#include <utility>  // before Asio 1.74, which forgets it

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/error.hpp"

namespace grid::gossip {
namespace {

namespace asio = boost::asio;
using Outcome = boost::system::error_code;

// Enough to group many flushes, and few enough that the first of them hardly waits.
constexpr int max_burst = 64;

// Each of these waits again before it calls its handler, and so survives one that throws.

struct Beat {
    asio::steady_timer timer;
    Millis period;
    Loop::Handler handler;

    void wait() {
        const auto now = std::chrono::steady_clock::now();
        const auto next = timer.expiry() + period;
        timer.expires_at(next > now ? next : now + period);
        timer.async_wait([this](Outcome failed) {
            if (failed) return;
            wait();
            handler();
        });
    }
};

struct Signals {
    Signals(asio::io_context& io, Loop::Handler on_signal) : set(io), handler(std::move(on_signal)) {}

    void wait() {
        set.async_wait([this](Outcome failed, int) {
            if (failed) return;
            wait();
            handler();
        });
    }

    asio::signal_set set;
    Loop::Handler handler;
};

// Asio's handler would make other threads' system calls fail with EINTR.
void restart_calls_after(int signal) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    action.sa_flags |= SA_RESTART;
    sigaction(signal, &action, nullptr);
}

}  // namespace

// Asio's queued calls share it, so it is the closed descriptor that tells them that the Watch is gone.
struct Watch::State : std::enable_shared_from_this<State> {
    State(asio::io_context& context, int fd, Loop::Handler on_ready)
        : io(context), descriptor(context, fd), handler(std::move(on_ready)) {}

    void wait() {
        descriptor.async_wait(asio::posix::descriptor::wait_read,
                              [self = shared_from_this()](Outcome failed) {
                                  if (failed || !self->descriptor.is_open()) return;
                                  self->wait();
                                  self->handler();
                              });
    }

    asio::io_context& io;
    asio::posix::stream_descriptor descriptor;
    Loop::Handler handler;
    bool call_queued = false;
};

Watch& Watch::operator=(Watch&& other) noexcept {
    Watch taken(std::move(other));
    std::swap(state_, taken.state_);
    return *this;
}

Watch::~Watch() {
    Outcome ignored;
    if (state_) state_->descriptor.close(ignored);
}

void Watch::call_soon() {
    if (std::exchange(state_->call_queued, true)) return;
    asio::post(state_->io, [state = state_] {
        state->call_queued = false;
        if (state->descriptor.is_open()) state->handler();
    });
}

struct Loop::State {
    asio::io_context io{1};
    asio::executor_work_guard<asio::io_context::executor_type> keep_running{io.get_executor()};
    // Lists, because a handler may add to them while it runs.
    std::list<Beat> beats;
    std::list<Signals> signals;
    std::list<Handler> hooks;

    void run_hooks() {
        for (const Handler& hook : hooks) hook();
    }
};

Loop::Loop() : state_(std::make_unique<State>()) {}
Loop::~Loop() = default;

void Loop::run() {
    asio::io_context& io = state_->io;
    state_->run_hooks();
    while (io.run_one() != 0) {
        int handled = 1;
        while (handled < max_burst && io.poll_one() != 0) ++handled;
        state_->run_hooks();
    }
    io.restart();
}

void Loop::stop() { state_->io.stop(); }

void Loop::post(Handler handler) { asio::post(state_->io, std::move(handler)); }

void Loop::every(Millis period, Handler handler) {
    state_->beats.push_back({asio::steady_timer(state_->io, 0ms), period, std::move(handler)});
    state_->beats.back().wait();
}

void Loop::on_signal(const std::vector<int>& signals, Handler handler) {
    Signals& waiter = state_->signals.emplace_back(state_->io, std::move(handler));
    for (const int signal : signals) {
        waiter.set.add(signal);
        restart_calls_after(signal);
    }
    waiter.wait();
}

void Loop::after_events(Handler hook) { state_->hooks.push_back(std::move(hook)); }

Watch Loop::watch(int fd, Handler handler) {
    // With a copy, it does not matter whether the owner closes `fd` before or after the Watch goes.
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) throw os_error("watch a descriptor", "raise the limit on open files (ulimit -n)");
    Watch watch;
    watch.state_ = std::make_shared<Watch::State>(state_->io, copy, std::move(handler));
    watch.state_->wait();
    return watch;
}

}  // namespace grid::gossip
