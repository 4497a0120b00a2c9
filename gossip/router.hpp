#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "gossip/loop.hpp"

namespace grid::gossip {

// A client's socket, which libzmq owns. The inode tells it from a later one with the same descriptor. But if
// the client had gone by the time its message was read, both may be those of another socket.
struct Connection {
    std::string routing_id;
    int fd = -1;  // this and the inode are known only for clients of the API
    ino_t inode = 0;
    auto operator<=>(const Connection&) const = default;
    bool is_open() const;
};

// The way back to whoever sent a request. It may be kept, and used any number of times.
class ReturnPath {
public:
    auto operator<=>(const ReturnPath&) const = default;
    Connection connection;

private:
    friend class Router;
    std::vector<std::string> envelope_;
};

struct LocalRequest {
    ReturnPath from;
    uid_t uid;  // as the kernel reports them
    gid_t gid;
    std::string body;
};

// Serves REQ and DEALER clients on a Unix socket, which any user who can reach its folder may open.
// It replaces whatever is at `ipc_path` (a file's path, of any length), so lock the folder first, and it
// removes the socket when destroyed. A client that exceeds `max_message_bytes` is disconnected unanswered.
class LocalRouter {
public:
    using Handler = std::function<void(LocalRequest)>;

    LocalRouter(Loop& loop, const std::string& ipc_path, std::size_t max_message_bytes, Handler handler);
    ~LocalRouter();

    // Never blocks. False if the client is gone, or has left too much unread and is now disconnected.
    bool reply(const ReturnPath& to, std::string_view body);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace grid::gossip
