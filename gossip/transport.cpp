#include "gossip/transport.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "gossip/link.hpp"

namespace grid::gossip {
namespace {

constexpr Millis sweep_period = 500ms;
// For each sweep_period. A whole lab may join at once, but one key cannot use up the allowance.
constexpr int max_stranger_messages = 256;
constexpr int max_stranger_messages_per_key = 16;

// ZMQ_ZAP_ENFORCE_DOMAIN, which zmq.h hides as a draft: no handshake succeeds without our handler.
constexpr int enforce_zap_domain = 93;

// Counts strangers' messages.
class Allowance {
public:
    bool take(const PublicKey& key) {
        if (total_ >= max_stranger_messages || by_key_[key] >= max_stranger_messages_per_key) return false;
        ++total_;
        ++by_key_[key];
        return true;
    }

private:
    int total_ = 0;
    std::map<PublicKey, int> by_key_;
};

// The key that the frame's sender proved, as on_handshake labelled it.
std::optional<PublicKey> sender_of(zmq::message_t& frame) {
    const char* const label = zmq_msg_gets(frame.handle(), "User-Id");
    return key_from_text(label != nullptr ? label : "");
}

// No message of a node is one.
bool is_msgpack_map(std::string_view body) {
    const unsigned first = body.empty() ? 0 : static_cast<unsigned char>(body.front());
    return (first >= 0x80 && first <= 0x8f) || first == 0xde || first == 0xdf;
}

// Empty if invalid. libzmq would take a bad address for a host name, and block while it looked that up.
std::string checked_address(const std::string& address) {
    try {
        return parse_address(address).text();
    } catch (const Error&) {
        return {};
    }
}

Error listen_error(const Address& address, const zmq::error_t& error) {
    std::string cure = "choose another address with --listen IP:PORT";
    if (error.num() == EADDRINUSE) {
        cure = "stop the node or program that has this port, or pass --listen :PORT (0 picks a free one)";
    } else if (error.num() == EADDRNOTAVAIL || error.num() == ENODEV) {
        cure = "pass --listen with one of this machine's addresses, which `ip -4 address` lists";
    }
    return {fmt::format("cannot listen on {}: {}", address.text(), error.what()), cure, "system"};
}

}  // namespace

struct Transport::State : std::enable_shared_from_this<State> {
    struct Member {
        Contact listed;       // as the roster has it
        std::string address;  // in use; empty if there is none
    };
    using LinkKey = std::pair<NodeId, Lane>;

    State(Loop& event_loop, const Identity& own, Handler handlers)
        : loop(event_loop),
          identity(own),
          handler(std::move(handlers)),
          zap(loop, context, kib, std::bind_front(&State::on_handshake, this)),
          inbound(loop, context, max_message_bytes + frame_overhead,
                  std::bind_front(&State::on_frames, this)) {
        despite_signals([&] { zap.socket().bind("inproc://zeromq.zap.01"); });
    }

    void listen(const Address& address) {
        zmq::socket_t& socket = inbound.socket();
        const int yes = 1;
        socket.set(zmq::sockopt::curve_server, true);
        socket.set(zmq::sockopt::curve_secretkey, bytes_of(identity.secret));
        socket.set(zmq::sockopt::zap_domain, "grid");
        GRID_ASSERT(zmq_setsockopt(socket.handle(), enforce_zap_domain, &yes, sizeof yes) == 0);
        socket.set(zmq::sockopt::linger, static_cast<int>(linger.count()));
        detect_dead_connections(socket);
        try {
            despite_signals([&] { socket.bind("tcp://" + address.text()); });
        } catch (const zmq::error_t& error) {
            throw listen_error(address, error);
        }
        const std::string endpoint = socket.get(zmq::sockopt::last_endpoint);
        port = parse_address(endpoint.substr(endpoint.rfind(':'))).port;
    }

    // ZAP (ZeroMQ RFC 27). Any key may connect; what it may do is decided for each message.
    void on_handshake(const ReturnPath& from, Frames request) {
        constexpr std::size_t id_frame = 1;
        constexpr std::size_t key_frame = 6;
        GRID_ASSERT(request.size() > key_frame && request[key_frame].size() == sizeof(PublicKey));
        PublicKey key{};
        std::copy_n(request[key_frame].data<std::uint8_t>(), key.size(), key.begin());
        zap.send(from, {"1.0", request[id_frame].to_string_view(), "200", "", key_text(key), ""});
    }

    void on_frames(ReturnPath from, Frames frames) {
        const std::optional<PublicKey> key = sender_of(frames.front());
        std::string_view body = frames.front().to_string_view();
        if (!key) return;
        if (!is_member(*key) && (users.contains(*key) || is_msgpack_map(body)))
            return on_user(*key, std::move(from), frames.front());
        if (body.empty()) return;
        const Trailer trailer{body.back()};
        body.remove_suffix(1);
        if (trailer == Trailer::message && is_member(*key)) {
            handler.on_message(id_of(*key), body);
        } else if (admits_stranger(*key, trailer, body.size())) {
            handler.on_stranger(*key, body, reply_to(std::move(from)));
        }
    }

    void on_user(const PublicKey& key, ReturnPath from, zmq::message_t& frame) {
        Router::note_connection(from, frame);
        if (const auto user = users.find(key); user != users.end()) {
            user->second.insert(from.connection);
        } else if (!handler.on_user || !unknown_users.take(key)) {
            return inbound.hang_up(from.connection);
        }
        handler.on_user(key, frame.to_string_view(), reply_to(std::move(from)));
    }

    bool is_member(const PublicKey& key) const {
        const auto member = members.find(id_of(key));
        return member != members.end() && member->second.listed.key == key;
    }

    bool admits_stranger(const PublicKey& key, Trailer trailer, std::size_t size) {
        if (size > max_stranger_bytes) return false;
        if (trailer == Trailer::ask) return asks.take(key);
        return trailer == Trailer::message && strays.take(key);
    }

    Reply reply_to(ReturnPath path) {
        return [weak = weak_from_this(), path = std::move(path)](const std::string& body) {
            if (const auto self = weak.lock()) self->inbound.send(path, {body});
        };
    }

    Link& link_to(const Member& member, LinkKey key) {
        if (const auto found = links.find(key); found != links.end()) return found->second;
        if (links.size() >= max_connections) {
            links.erase(
                std::ranges::min_element(links, {}, [](auto& each) { return each.second.last_used(); }));
        }
        const Contact peer{member.address, member.listed.key};
        return links.try_emplace(key, loop, context, identity, peer).first->second;
    }

    void disconnect(NodeId peer) {
        links.erase({peer, Lane::control});
        links.erase({peer, Lane::bulk});
    }

    void sweep() {
        asks = {};
        strays = {};
        unknown_users = {};
        for (auto& user : users) std::erase_if(user.second, std::not_fn(&Connection::is_open));
        for (auto& each : links) each.second.discard_replies();
        std::erase_if(links, [now = steady_now()](auto& each) { return each.second.worn_out(now); });
    }

    Loop& loop;
    Identity identity;
    Handler handler;
    std::uint16_t port = 0;
    std::unordered_map<NodeId, Member> members;
    std::map<PublicKey, std::set<Connection>> users;
    // Apart, so that the chatter of removed nodes cannot keep a new one out.
    Allowance asks;
    Allowance strays;
    Allowance unknown_users;
    zmq::context_t context;
    Router zap;
    Router inbound;
    std::map<LinkKey, Link> links;
};

Transport::Transport(Loop& loop, const Identity& identity, const Address& listen, Handler handler)
    : state_(std::make_shared<State>(loop, identity, std::move(handler))) {
    state_->listen(listen);
    loop.every(sweep_period, [weak = state_->weak_from_this()] {
        if (const auto state = weak.lock()) state->sweep();
    });
}

Transport::~Transport() {
    const Millis deadline = steady_now() + linger;
    try {
        for (auto& each : state_->links) each.second.flush_before(deadline);
        // Those that connected while a dead one used up the time.
        for (auto& each : state_->links) each.second.flush_before(deadline);
    } catch (const std::exception&) {
        return;  // peers notice the silence instead
    }
}

std::uint16_t Transport::port() const { return state_->port; }

std::size_t Transport::connections() const { return state_->links.size(); }

void Transport::set_peers(const std::vector<Contact>& peers) {
    auto before = std::exchange(state_->members, {});
    for (const Contact& peer : peers) {
        const NodeId id = id_of(peer.key);
        const auto old = before.find(id);
        if (old != before.end() && old->second.listed == peer) {
            state_->members.insert(before.extract(old));
        } else {
            state_->members[id] = {peer, checked_address(peer.address)};
        }
    }
    for (const auto& gone_or_changed : before) state_->disconnect(gone_or_changed.first);
}

void Transport::set_users(const std::set<PublicKey>& users) {
    auto before = std::exchange(state_->users, {});
    for (const PublicKey& key : users) state_->users[key] = std::exchange(before[key], {});
    for (const auto& gone : before) {
        for (const Connection& connection : gone.second) state_->inbound.hang_up(connection);
    }
}

void Transport::set_address(NodeId peer, const std::string& address) {
    const auto member = state_->members.find(peer);
    const std::string checked = checked_address(address);
    if (member == state_->members.end() || checked.empty() || member->second.address == checked) return;
    member->second.address = checked;
    state_->disconnect(peer);
}

bool Transport::send(NodeId to, Lane lane, std::string body) {
    const auto member = state_->members.find(to);
    if (member == state_->members.end() || member->second.address.empty()) return false;
    if (body.size() > max_message_bytes) return false;
    try {
        return state_->link_to(member->second, {to, lane}).send(std::move(body), steady_now());
    } catch (const zmq::error_t& error) {
        if (error.num() == EMFILE) return false;  // closed links hold their descriptors for a moment
        throw;
    }
}

std::optional<std::string> ask(const Identity& identity, const Contact& contact, std::string_view request,
                               Millis timeout) {
    const std::string endpoint = "tcp://" + parse_address(contact.address).text();
    const Millis deadline = steady_now() + timeout;
    zmq::context_t context;
    zmq::socket_t failures(context, zmq::socket_type::pair);
    zmq::socket_t dealer = curve_dealer(context, identity, contact.key);
    dealer.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(max_message_bytes + frame_overhead));

    // A failed handshake ends in a disconnection too.
    constexpr int failed = ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED;
    GRID_ASSERT(zmq_socket_monitor(dealer.handle(), "inproc://failures", failed) == 0);
    despite_signals([&] { failures.connect("inproc://failures"); });
    despite_signals([&] { dealer.connect(endpoint); });
    zmq::message_t frame(std::string(request) + static_cast<char>(Trailer::ask));
    try_send(dealer, frame);

    std::array<zmq::pollitem_t, 2> either{
        {{dealer.handle(), 0, ZMQ_POLLIN, 0}, {failures.handle(), 0, ZMQ_POLLIN, 0}}};
    despite_signals([&] { return zmq::poll(either, std::max(deadline - steady_now(), 0ms)); });
    const Frames reply = try_receive(dealer);
    if (reply.empty()) return std::nullopt;
    return reply.front().to_string();
}

}  // namespace grid::gossip
