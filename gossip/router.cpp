#include "gossip/router.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "gossip/sockets.hpp"

namespace grid::gossip {
namespace {

constexpr std::size_t max_frames = 9;  // a ZAP request, the longest message that we read
constexpr int messages_per_wake = 32;  // then timers and other sockets get their turn
constexpr int queued_per_peer = 64;    // beyond this a sender waits in its own queue
constexpr int listen_backlog = 1024;   // a whole pool may connect at once
constexpr int local_linger_ms = 200;   // lets the reply to a request to stop get out

constexpr Millis dismissal_memory = 500ms;

// Of replies that a client has not read, and of those of all clients together.
constexpr std::size_t max_unread_bytes = 64 * mib, max_all_unread_bytes = 256 * mib;
// Charged for each frame, which also bounds their number.
constexpr std::size_t bookkeeping_bytes = kib;

// Lent to libzmq, which frees it on its own thread.
struct Payload {
    std::string frame;
    QueuedBytes queued;
    // Set last and read first, for TSan, which cannot see libzmq's ordering.
    std::atomic<std::size_t> cost = 0;

    static void free(void*, void* lent) {
        const std::unique_ptr<Payload> payload(static_cast<Payload*>(lent));
        const std::size_t cost = payload->cost;
        *payload->queued -= cost;
    }
};

ino_t inode_of(int fd) {
    struct stat status {};
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

// How the endpoint that accepted a connection ends.
std::optional<std::string> accepted_at(int fd) {
    sockaddr_storage own{};
    socklen_t size = sizeof own;
    if (getsockname(fd, reinterpret_cast<sockaddr*>(&own), &size) != 0) return std::nullopt;
    if (own.ss_family == AF_UNIX) return fmt::format("://{}", +reinterpret_cast<sockaddr_un&>(own).sun_path);
    return fmt::format(":{}", ntohs(reinterpret_cast<sockaddr_in&>(own).sin_port));
}

template <class Id>
bool parse_id(const std::string& text, Id& id) {
    return std::from_chars(text.data(), text.data() + text.size(), id).ec == std::errc{};
}

// libzmq labels each frame from a Unix socket with localhost:UID:GID:PID.
bool read_credentials(zmq::message_t& frame, LocalRequest& request) {
    const char* const label = zmq_msg_gets(frame.handle(), "Peer-Address");
    const std::vector<std::string> parts = split_list(label != nullptr ? label : "", ":");
    return parts.size() == 4 && parse_id(parts[1], request.uid) && parse_id(parts[2], request.gid);
}

}  // namespace

bool Connection::is_open() const { return inode != 0 && inode_of(fd) == inode; }

zmq::message_t counted_frame(std::string bytes, const QueuedBytes& queued) {
    auto* const payload = new Payload{std::move(bytes), queued};
    zmq::message_t message{payload->frame.data(), payload->frame.size(), &Payload::free, payload};
    *queued += payload->cost = message.size() + bookkeeping_bytes;
    return message;
}

bool is_ready(zmq::socket_t& socket, int event) {
    return (despite_signals([&] { return socket.get(zmq::sockopt::events); }) & event) != 0;
}

bool try_send(zmq::socket_t& socket, zmq::message_t& frame, zmq::send_flags flags) {
    return despite_signals([&] { return socket.send(frame, flags | zmq::send_flags::dontwait); }).has_value();
}

Frames try_receive(zmq::socket_t& socket) {
    Frames frames;
    for (bool more = true; more;) {
        zmq::message_t frame;
        if (!despite_signals([&] { return socket.recv(frame, zmq::recv_flags::dontwait); })) break;
        more = frame.more();
        if (frames.size() < max_frames) frames.push_back(std::move(frame));
    }
    return frames;
}

Router::Router(Loop& loop, zmq::context_t& context, std::size_t max_frame_bytes, Handler handler)
    : socket_(context, zmq::socket_type::router), handler_(std::move(handler)) {
    socket_.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(max_frame_bytes));
    socket_.set(zmq::sockopt::router_mandatory, true);
    socket_.set(zmq::sockopt::rcvhwm, queued_per_peer);
    socket_.set(zmq::sockopt::sndhwm, 0);
    socket_.set(zmq::sockopt::backlog, listen_backlog);
    socket_.set(zmq::sockopt::linger, 0);
    watch_ = loop.watch(socket_.get(zmq::sockopt::fd), [this] { drain(); });
    watch_.call_soon();
}

// The descriptor signals only changes, and any use of the socket may swallow the signal. So every use
// ends with another look, until a look finds nothing.
void Router::drain() {
    if (!is_ready(socket_, ZMQ_POLLIN)) return;
    watch_.call_soon();
    for (int i = 0; i < messages_per_wake; ++i) {
        Frames frames = try_receive(socket_);
        if (frames.empty()) return;
        dispatch(std::move(frames));
    }
}

// The return path is the routing id and, if an empty frame precedes the last one, everything up to that.
void Router::dispatch(Frames frames) {
    if (frames.size() < 2) return;
    const auto last = frames.end() - 1;
    const auto delimiter = std::find_if(frames.begin() + 1, last, std::mem_fn(&zmq::message_t::empty));
    const auto body = delimiter == last ? frames.begin() + 1 : delimiter + 1;
    ReturnPath from;
    from.connection.routing_id = frames.front().to_string();
    std::for_each(frames.begin() + 1, body,
                  [&](auto& frame) { from.envelope_.push_back(frame.to_string()); });
    frames.erase(frames.begin(), body);
    handler_(std::move(from), std::move(frames));
}

QueuedBytes Router::queue_of(const std::string& peer) {
    std::erase_if(unsent_, [](const auto& queue) { return *queue.second == 0; });
    std::size_t all = 0;
    for (const auto& queue : unsent_) all += *queue.second;
    QueuedBytes& own = unsent_[peer];
    if (!own) own = std::make_shared<QueuedBytes::element_type>(0);
    // Past the common limit, those go that have more than their share.
    const std::size_t most = all > max_all_unread_bytes
                                 ? std::min(max_all_unread_bytes / unsent_.size(), max_unread_bytes)
                                 : max_unread_bytes;
    return *own > most ? nullptr : own;
}

void Router::note_connection(ReturnPath& from, zmq::message_t& frame) {
    from.connection.fd = zmq_msg_get(frame.handle(), ZMQ_SRCFD);
    from.connection.inode = inode_of(from.connection.fd);
}

// The descriptor may have passed to another client, or any socket of this process, before its inode was
// noted. It has not if libzmq, having read its mail, still lets a message to that routing id begin.
void Router::hang_up(const Connection& connection) {
    const auto end = connection.is_open() ? accepted_at(connection.fd) : std::nullopt;
    if (!end || !socket_.get(zmq::sockopt::last_endpoint).ends_with(*end)) return;
    // Once, since the rest of a flood is read just as its descriptor comes free.
    if (const Millis now = steady_now(); now >= dismissed_until_) {
        dismissed_.clear();
        dismissed_until_ = now + dismissal_memory;
    }
    if (!dismissed_.insert(connection.routing_id).second) return;
    watch_.call_soon();
    is_ready(socket_, ZMQ_POLLOUT);
    if (!send_frame(zmq::message_t(connection.routing_id), zmq::send_flags::sndmore)) return;
    shutdown(connection.fd, SHUT_RDWR);
    send_frame({}, zmq::send_flags::none);
}

bool Router::send_frame(zmq::message_t frame, zmq::send_flags flags) {
    try {
        return try_send(socket_, frame, flags);
    } catch (const zmq::error_t& error) {
        if (error.num() == EHOSTUNREACH) return false;
        throw;
    }
}

bool Router::send(const ReturnPath& to, const std::vector<std::string_view>& frames) {
    if (to.connection.routing_id.empty()) return false;
    // A client may choose its routing id, so by now that may be another user's.
    if (to.connection.fd >= 0 && !to.connection.is_open()) return false;
    const QueuedBytes queued = queue_of(to.connection.routing_id);
    if (!queued) {
        hang_up(to.connection);
        return false;
    }
    watch_.call_soon();
    std::vector<std::string_view> all{to.connection.routing_id};
    all.insert(all.end(), to.envelope_.begin(), to.envelope_.end());
    all.insert(all.end(), frames.begin(), frames.end());
    for (std::size_t i = 0; i < all.size(); ++i) {
        const bool counts = i + 1 == all.size() || all[i].size() > kib;
        const auto flags = i + 1 < all.size() ? zmq::send_flags::sndmore : zmq::send_flags::none;
        if (!send_frame(counts ? counted_frame(std::string(all[i]), queued) : zmq::message_t(all[i]), flags))
            return false;
    }
    return true;
}

struct LocalRouter::State {
    State(Loop& loop, const std::filesystem::path& path, std::size_t max_message_bytes, Handler on_request)
        : folder(open_file(path.parent_path(), O_PATH | O_DIRECTORY)),
          short_path(path_through(folder, path.filename().string())),
          handler(std::move(on_request)),
          router(loop, context, max_message_bytes, std::bind_front(&State::on_frames, this)) {}

    void on_frames(ReturnPath from, Frames frames) const {
        Router::note_connection(from, frames.front());
        LocalRequest request{.from = std::move(from), .body = frames.front().to_string()};
        if (read_credentials(frames.front(), request)) handler(std::move(request));
    }

    Fd folder;
    std::string short_path;
    Handler handler;
    zmq::context_t context;
    Router router;
};

LocalRouter::LocalRouter(Loop& loop, const std::string& ipc_path, std::size_t max_message_bytes,
                         Handler handler)
    : state_(std::make_unique<State>(loop, std::filesystem::absolute(ipc_path), max_message_bytes,
                                     std::move(handler))) {
    zmq::socket_t& socket = state_->router.socket();
    socket.set(zmq::sockopt::linger, local_linger_ms);
    try {
        despite_signals([&] { socket.bind("ipc://" + state_->short_path); });
    } catch (const zmq::error_t& error) {
        throw Error{fmt::format("cannot listen on {}: {}", ipc_path, error.what()),
                    "check that this user can write to its folder", "system"};
    }
    if (chmod(state_->short_path.c_str(), 0666) != 0) throw os_error("open " + ipc_path + " to all users");
}

LocalRouter::~LocalRouter() { unlink(state_->short_path.c_str()); }

bool LocalRouter::reply(const ReturnPath& to, std::string_view body) {
    return state_->router.send(to, {body});
}

}  // namespace grid::gossip
