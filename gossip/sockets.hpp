#pragma once

// What the ZeroMQ sockets of this folder share. It includes cppzmq, so keep it out of other headers.

#include <cerrno>
#include <functional>
#include <string>
#include <vector>
#include <zmq.hpp>

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include "gossip/loop.hpp"
#include "gossip/router.hpp"

namespace grid::gossip {

using Frames = std::vector<zmq::message_t>;

// A signal can interrupt a libzmq call, even one that does not block.
template <class Call>
auto despite_signals(Call call) {
    for (;;) {
        try {
            return call();
        } catch (const zmq::error_t& error) {
            if (error.num() != EINTR) throw;
        }
    }
}

// None of these blocks.
bool is_ready(zmq::socket_t& socket, int event);
bool try_send(zmq::socket_t& socket, zmq::message_t& frame, zmq::send_flags flags = zmq::send_flags::none);
// The first few frames of the next message, or none if no message waits.
Frames try_receive(zmq::socket_t& socket);

// Counts frames from their making until libzmq has sent them. Its own limit knows nothing of sizes.
using QueuedBytes = std::shared_ptr<std::atomic<std::size_t>>;
zmq::message_t counted_frame(std::string bytes, const QueuedBytes& queued);

// A ROUTER socket, served by a Loop.
class Router {
public:
    // Gets at least one frame: those that follow the return path. May send, but not destroy the Router.
    using Handler = std::function<void(ReturnPath from, Frames frames)>;

    Router(Loop& loop, zmq::context_t& context, std::size_t max_frame_bytes, Handler handler);
    Router(const Router&) = delete;

    // To set options and bind.
    zmq::socket_t& socket() { return socket_; }
    // False if the peer is gone, or has left too much unread and is now disconnected.
    bool send(const ReturnPath& to, const std::vector<std::string_view>& frames);
    // Completes `from.connection`, given a frame that came that way.
    static void note_connection(ReturnPath& from, zmq::message_t& frame);
    void hang_up(const Connection& connection);

private:
    void drain();
    void dispatch(Frames frames);
    bool send_frame(zmq::message_t frame, zmq::send_flags flags);
    // Null if no more may be queued for it.
    QueuedBytes queue_of(const std::string& peer);

    zmq::socket_t socket_;
    Handler handler_;
    std::map<std::string, QueuedBytes> unsent_;  // by routing id
    std::set<std::string> dismissed_;            // routing ids
    Millis dismissed_until_{};
    Watch watch_;
};

}  // namespace grid::gossip
