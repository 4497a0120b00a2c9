#include "gossip/discovery.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <variant>

#include "base/codec.hpp"
#include "base/text.hpp"
#include "gossip/address.hpp"

namespace grid::gossip {
namespace {

using Datagram = std::variant<Search, Sighting>;

constexpr std::size_t padding_bytes = 160, max_datagram_bytes = 512, max_sightings = 1024;
// A whole lab may search at once.
constexpr int answers_per_second = 200, datagrams_per_turn = 64;
constexpr Millis search_time = 500ms;

sockaddr_in at_port(const char* ip) {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(default_port)};
    inet_pton(AF_INET, ip, &address.sin_addr);
    return address;
}

// A search uses the same port, since that is the one that firewalls open. Each socket gets the broadcasts,
// and the latest gets the answers.
Fd open_port() {
    Fd opened{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    const int yes = 1;
    for (const int option : {SO_REUSEADDR, SO_BROADCAST})
        setsockopt(opened.get(), SOL_SOCKET, option, &yes, sizeof yes);
    const sockaddr_in own = at_port(any_ip);
    if (bind(opened.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0)
        throw os_error(fmt::format("listen on UDP port {}", default_port));
    return opened;
}

void send_to(const Fd& socket, const sockaddr_in& to, const std::string& bytes) {
    sendto(socket.get(), bytes.data(), bytes.size(), 0, reinterpret_cast<const sockaddr*>(&to), sizeof to);
}

struct Received {
    sockaddr_in from{};
    ssize_t size = -1;
    std::optional<Datagram> datagram;

    template <class T>
    const T* as() const {
        return datagram ? std::get_if<T>(&*datagram) : nullptr;
    }
};

Received receive(const Fd& socket) {
    Received got;
    std::array<char, max_datagram_bytes> bytes{};
    socklen_t from_size = sizeof got.from;
    got.size = recvfrom(socket.get(), bytes.data(), bytes.size(), 0, reinterpret_cast<sockaddr*>(&got.from),
                        &from_size);
    try {
        if (got.size > 0) got.datagram = decode<Datagram>({bytes.data(), static_cast<std::size_t>(got.size)});
    } catch (const Error&) {
        // Some other program's.
    }
    return got;
}

}  // namespace

Hash tag_of(std::string_view pool) { return hash_of(pool, "grid pool tag"); }

Hash proof_for(const Search& search, const PublicKey& node, const Hash& proof_key) {
    return hash_of(std::string(bytes_of(proof_key)).append(bytes_of(node)).append(search.nonce),
                   "grid discovery proof");
}

Beacon::Beacon(Loop& loop, Answer answer)
    : answer_(std::move(answer)),
      socket_(open_port()),
      watch_(loop.watch(socket_.get(), [this] { on_datagrams(); })) {}

void Beacon::on_datagrams() {
    if (steady_now() - second_began_ >= 1s) second_began_ = steady_now(), answered_ = 0;
    for (int taken = 0; taken < datagrams_per_turn; ++taken) {
        const Received got = receive(socket_);
        if (got.size < 0) return;
        if (got.as<Search>() == nullptr || answered_ >= answers_per_second) continue;
        ++answered_;
        const std::optional<Sighting> own = answer_(*got.as<Search>());
        if (const std::string bytes = own ? encode(Datagram{*own}) : ""; own && std::ssize(bytes) <= got.size)
            send_to(socket_, got.from, bytes);
    }
}

std::vector<Sighting> broadcast(Search search) {
    search.padding.assign(padding_bytes, '\0');
    const std::string question = encode(Datagram{std::move(search)});
    std::vector<Sighting> found;
    try {
        const std::vector<std::string> networks = broadcast_ips();
        if (networks.empty()) return found;
        const Fd socket = open_port();
        for (const std::string& ip : networks) send_to(socket, at_port(ip.c_str()), question);
        pollfd watched{.fd = socket.get(), .events = POLLIN};
        for (const Millis end = steady_now() + search_time;
             steady_now() < end && found.size() < max_sightings;) {
            poll(&watched, 1, static_cast<int>(std::max(end - steady_now(), 0ms).count()));
            if (const Received got = receive(socket); got.as<Sighting>() != nullptr)
                found.push_back(*got.as<Sighting>());
        }
    } catch (const Error&) {
        // The Beacon has met the same, and said so.
    }
    return found;
}

}  // namespace grid::gossip
