// The local router and the transport, on real sockets.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <future>

#include "base/error.hpp"
#include "base/file.hpp"
#include "gossip/link.hpp"
#include "gossip/router.hpp"
#include "gossip/transport.hpp"
#include "tests/gossip/test_loop.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

namespace grid::gossip {
namespace {

using Strings = std::vector<std::string>;

void send_frames(zmq::socket_t& socket, const Strings& frames) {
    for (const std::string& frame : frames) {
        const auto flags = &frame == &frames.back() ? zmq::send_flags::none : zmq::send_flags::sndmore;
        REQUIRE(socket.send(zmq::buffer(frame), flags));
    }
}

Strings await_frames(TestLoop& loop, zmq::socket_t& socket) {
    REQUIRE(loop.run_until([&] { return is_ready(socket, ZMQ_POLLIN); }));
    Strings frames;
    for (const zmq::message_t& frame : try_receive(socket)) frames.push_back(frame.to_string());
    return frames;
}

struct LocalServer {
    zmq::socket_t client(zmq::socket_type type) {
        zmq::socket_t socket(context, type);
        socket.set(zmq::sockopt::linger, 0);
        socket.connect("ipc://" + folder / "api.sock");
        return socket;
    }

    test::TempFolder folder;
    TestLoop loop;
    zmq::context_t context;
    std::vector<LocalRequest> requests;
    LocalRouter router{loop, folder / "api.sock", 1000, [this](const LocalRequest& request) {
                           requests.push_back(request);
                           router.reply(request.from, "re: " + request.body);
                       }};
};

struct Node {
    explicit Node(Loop& event_loop) : loop(event_loop) { start(0); }

    void start(std::uint16_t at) {
        const auto on_message = [this](NodeId from, std::string_view body) {
            last_sender = from;
            messages.emplace_back(body);
        };
        const auto on_stranger = [this](const PublicKey& key, std::string_view body, Transport::Reply reply) {
            last_stranger = key;
            from_strangers.emplace_back(body);
            loop.post([reply = std::move(reply), text = "re: " + std::string(body)] { reply(text); });
        };
        transport.emplace(loop, identity, Address{"127.0.0.1", at},
                          Transport::Handler{on_message, on_stranger});
        port = transport->port();
    }
    NodeId id() const { return id_of(identity.public_key); }
    Contact contact() const { return {Address{"127.0.0.1", port}.text(), identity.public_key}; }
    bool send(const Node& to, std::string body, Lane lane = Lane::control) {
        return transport->send(to.id(), lane, std::move(body));
    }

    Loop& loop;
    Identity identity = new_identity();
    std::optional<Transport> transport;
    std::uint16_t port = 0;
    Strings messages;
    Strings from_strangers;
    NodeId last_sender = no_node;
    PublicKey last_stranger{};
};

struct TwoNodes {
    TwoNodes() {
        a.transport->set_peers({b.contact()});
        b.transport->set_peers({a.contact()});
    }

    // Its timeout is past the test's patience, so an empty answer means that it gave up early.
    std::optional<std::string> asked(const Identity& who, const Contact& whom, const std::string& request) {
        auto answer = std::async(std::launch::async, [&] { return ask(who, whom, request, 40s); });
        REQUIRE(loop.run_until([&] { return answer.wait_for(0s) == std::future_status::ready; }));
        return answer.get();
    }
    zmq::socket_t raw_client_of_b(const Identity& who) {
        zmq::socket_t socket = curve_dealer(context, who, b.identity.public_key);
        socket.connect("tcp://" + b.contact().address);
        return socket;
    }
    bool a_reaches_b() {
        b.messages.clear();
        return loop.run_until([&] { return a.send(b, "again") && !b.messages.empty(); });
    }

    TestLoop loop;
    zmq::context_t context;
    Node a{loop};
    Node b{loop};
};

}  // namespace

TEST_CASE_METHOD(LocalServer, "the local router answers a REQ client, and knows its user") {
    zmq::socket_t socket(context, zmq::socket_type::req);
    socket.set(zmq::sockopt::req_correlate, GENERATE(false, true));
    socket.connect("ipc://" + folder / "api.sock");
    for (const std::string body : {"one", "", "three"}) {
        send_frames(socket, {body});
        CHECK(await_frames(loop, socket) == Strings{"re: " + body});
    }
    CHECK(requests.back().uid == geteuid());
    CHECK(requests.back().gid == getegid());
}

TEST_CASE_METHOD(LocalServer, "the local router answers a DEALER in the form that it asked in") {
    const auto [request, reply] = GENERATE(table<Strings, Strings>({
        {Strings{"bare"}, Strings{"re: bare"}},
        {Strings{"", "delimited"}, Strings{"", "re: delimited"}},
        {Strings{""}, Strings{"re: "}},
        {Strings(50, "extra"), Strings{"re: extra"}},
    }));
    zmq::socket_t socket = client(zmq::socket_type::dealer);
    for (int i = 0; i < 2; ++i) {
        send_frames(socket, request);
        CHECK(await_frames(loop, socket) == reply);
    }
}

TEST_CASE_METHOD(LocalServer, "the local router serves a backlog longer than one wake") {
    zmq::socket_t socket = client(zmq::socket_type::dealer);
    for (int i = 0; i < 500; ++i) send_frames(socket, {std::to_string(i)});
    REQUIRE(loop.run_until([&] { return requests.size() == 500; }));
    CHECK(requests.back().body == "499");
}

TEST_CASE_METHOD(LocalServer, "a reply to a client that has gone says so") {
    zmq::socket_t socket = client(zmq::socket_type::dealer);
    send_frames(socket, {"hello"});
    await_frames(loop, socket);
    socket.close();
    CHECK(loop.run_until([&] { return !router.reply(requests[0].from, "late"); }));
    CHECK_FALSE(router.reply(ReturnPath{}, "to nobody"));
}

TEST_CASE_METHOD(LocalServer, "a late reply does not reach the next client with the same routing id") {
    const auto named_client = [&] {
        zmq::socket_t socket(context, zmq::socket_type::dealer);
        socket.set(zmq::sockopt::linger, 0);
        socket.set(zmq::sockopt::routing_id, "same");
        socket.connect("ipc://" + folder / "api.sock");
        return socket;
    };
    zmq::socket_t socket = named_client();
    send_frames(socket, {"first"});
    await_frames(loop, socket);
    socket.close();
    // A client is ignored while its name is still taken.
    Millis next_try{};
    REQUIRE(loop.run_until([&] {
        if (requests.size() > 1) return true;
        if (steady_now() < next_try) return false;
        next_try = steady_now() + 100ms;
        socket = named_client();
        send_frames(socket, {"second"});
        return false;
    }));
    CHECK_FALSE(router.reply(requests[0].from, "for the first"));
}

TEST_CASE_METHOD(LocalServer, "hanging up on a client that has gone spares the heir of its descriptor") {
    std::vector<ReturnPath> senders;
    Router server(loop, context, kib, [&](ReturnPath from, Frames frames) {
        Router::note_connection(from, frames.front());
        senders.push_back(std::move(from));
    });
    const std::string endpoint = "ipc://" + folder / "other.sock";
    server.socket().bind(endpoint);
    const auto caller = [&](std::size_t nth) {
        zmq::socket_t socket(context, zmq::socket_type::dealer);
        socket.set(zmq::sockopt::linger, 0);
        socket.set(zmq::sockopt::reconnect_ivl, -1);
        socket.connect(endpoint);
        send_frames(socket, {"hello"});
        REQUIRE(loop.run_until([&] { return senders.size() == nth; }));
        return socket;
    };
    caller(1);
    REQUIRE(loop.run_until([&] { return !server.send(senders[0], {"still there?"}); }));
    zmq::socket_t heir = caller(2);

    // What would be noted for a message of the first that was read only now.
    Connection stale = senders[1].connection;
    stale.routing_id = senders[0].connection.routing_id;
    server.hang_up(stale);
    REQUIRE(server.send(senders[1], {"served"}));
    CHECK(await_frames(loop, heir) == Strings{"served"});

    server.hang_up(senders[1].connection);
    CHECK(loop.run_until([&] { return !senders[1].connection.is_open(); }));
    CHECK_FALSE(is_ready(heir, ZMQ_POLLIN));
}

TEST_CASE_METHOD(LocalServer, "the local router drops an oversize request and goes on") {
    zmq::socket_t socket = client(zmq::socket_type::dealer);
    send_frames(socket, {std::string(1001, 'x')});
    REQUIRE(loop.run_until([&] {
        send_frames(socket, {std::string(1000, 'x')});
        return !requests.empty();
    }));
    CHECK(requests[0].body.size() == 1000);
}

TEST_CASE_METHOD(LocalServer, "a local socket may have a long path, is open to all, and is removed") {
    const std::string path = folder / std::string(150, 'd') + "/api.sock";
    CHECK_THROWS_AS(LocalRouter(loop, path, 1, {}), Error);
    std::filesystem::create_directory(folder / std::string(150, 'd'));
    {
        const LocalRouter deep(loop, path, 1, {});
        CHECK(std::filesystem::status(path).permissions() == std::filesystem::perms{0666});
    }
    CHECK_FALSE(std::filesystem::exists(path));
}

TEST_CASE_METHOD(TwoNodes, "messages sent while first connecting arrive, in order") {
    Strings sent{""};
    for (int i = 0; i < 2000; ++i) sent.push_back(std::to_string(i));
    CHECK(std::ranges::all_of(sent, [&](const std::string& body) { return a.send(b, body); }));
    REQUIRE(loop.run_until([&] { return b.messages.size() == sent.size(); }));
    CHECK(b.messages == sent);
    CHECK(b.last_sender == a.id());
}

TEST_CASE_METHOD(TwoNodes, "the largest message arrives, and a larger one is refused") {
    CHECK_FALSE(a.send(b, std::string(max_message_bytes + 1, 'x'), Lane::bulk));
    CHECK(a.send(b, std::string(max_message_bytes, 'x'), Lane::bulk));
    REQUIRE(loop.run_until([&] { return !b.messages.empty(); }));
    CHECK(b.messages[0].size() == max_message_bytes);
}

TEST_CASE_METHOD(TwoNodes, "the whole key is checked, for each message") {
    REQUIRE(a.send(b, "member"));
    REQUIRE(loop.run_until([&] { return !b.messages.empty(); }));
    Contact same_id = a.contact();
    same_id.key.back() ^= 1;
    b.transport->set_peers({same_id});
    a.send(b, "removed");
    REQUIRE(loop.run_until([&] { return !b.from_strangers.empty(); }));
    CHECK(b.messages == Strings{"member"});
    CHECK(b.last_stranger == a.identity.public_key);
    CHECK_FALSE(a.transport->send(NodeId{1}, Lane::control, "to nobody"));
}

TEST_CASE_METHOD(TwoNodes, "a question goes to on_stranger, whoever asks it") {
    for (const Identity& who : {new_identity(), a.identity}) {
        CHECK(asked(who, b.contact(), "join") == "re: join");
        CHECK(b.last_stranger == who.public_key);
    }
    CHECK(b.messages.empty());
}

TEST_CASE_METHOD(TwoNodes, "a question ends early at a wrong key or a closed port") {
    CHECK_FALSE(asked(a.identity, {b.contact().address, new_identity().public_key}, "join"));
    CHECK(b.from_strangers.empty());
    b.transport.reset();
    CHECK_FALSE(asked(a.identity, b.contact(), "join"));
}

TEST_CASE_METHOD(TwoNodes, "a question to a node that is not being run times out") {
    CHECK_FALSE(ask(a.identity, b.contact(), "join", 20ms));
}

TEST_CASE_METHOD(TwoNodes, "a stranger's large messages and floods are dropped") {
    const Identity stranger = new_identity();
    zmq::socket_t socket = raw_client_of_b(stranger);
    send_frames(socket, {std::string(max_stranger_bytes + 1, 'x') + "a"});
    for (int i = 0; i < 900; ++i) send_frames(socket, {"flooda"});
    send_frames(socket, {"lastm"});
    REQUIRE(loop.run_until([&] { return !b.from_strangers.empty() && b.from_strangers.back() == "last"; }));
    CHECK(b.from_strangers.front() == "flood");
    CHECK(b.from_strangers.size() < 900);
    CHECK(asked(new_identity(), b.contact(), "join") == "re: join");
}

TEST_CASE_METHOD(TwoNodes, "malformed and oversize frames are dropped, and the node goes on") {
    zmq::socket_t socket = raw_client_of_b(a.identity);
    send_frames(socket, {""});
    send_frames(socket, {"no trailer?"});
    send_frames(socket, {"firstm", "extram"});
    REQUIRE(loop.run_until([&] { return !b.messages.empty(); }));
    send_frames(socket, {std::string(max_message_bytes + 2, 'm')});
    REQUIRE(loop.run_until([&] {
        zmq::message_t frame(std::string_view("afterm"));
        try_send(socket, frame);
        return b.messages.size() > 1;
    }));
    CHECK(b.messages[0] == "first");
    CHECK(b.messages[1] == "after");
    CHECK(b.from_strangers.empty());
}

TEST_CASE_METHOD(TwoNodes, "a peer that restarts is reached again") {
    REQUIRE(a_reaches_b());
    b.transport.reset();
    b.start(b.port);
    b.transport->set_peers({a.contact()});
    CHECK(a_reaches_b());
}

TEST_CASE_METHOD(TwoNodes, "what waits for a peer that cannot be reached is bounded, and then forgotten") {
    b.transport.reset();
    Node other_key(loop);
    a.transport->set_address(b.id(), other_key.contact().address);
    int accepted = 0;
    while (accepted < 100 && a.send(b, std::string(mib, 'x'))) ++accepted;
    CHECK(accepted < 100);
    REQUIRE(loop.run_until([&] { return a.transport->connections() == 0; }));
    CHECK(other_key.from_strangers.empty());

    other_key.transport.reset();
    b.start(other_key.port);
    b.transport->set_peers({a.contact()});
    REQUIRE(a_reaches_b());
    CHECK(b.messages[0] == "again");
}

TEST_CASE_METHOD(TwoNodes, "an overridden address holds until the roster's own changes") {
    a.transport->set_peers({{"not an address", b.identity.public_key}});
    CHECK_FALSE(a.send(b, "lost"));
    a.transport->set_address(b.id(), b.contact().address);
    a.transport->set_peers({{"not an address", b.identity.public_key}});
    CHECK(a_reaches_b());
    a.transport->set_peers({{"", b.identity.public_key}});
    CHECK_FALSE(a.send(b, "lost"));
}

TEST_CASE_METHOD(TwoNodes, "connections are capped") {
    b.transport.reset();
    std::vector<Contact> many(max_connections + 10, b.contact());
    for (Contact& peer : many) peer.key = new_identity().public_key;
    a.transport->set_peers(many);
    for (const Contact& peer : many) a.transport->send(id_of(peer.key), Lane::control, "hello");
    CHECK(a.transport->connections() == max_connections);
}

TEST_CASE_METHOD(TwoNodes, "a send outlasts a lack of descriptors") {
    b.transport.reset();
    rlimit usual{};
    REQUIRE(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    rlimit tight = usual;
    tight.rlim_cur = static_cast<rlim_t>(Fd{open("/", O_PATH | O_CLOEXEC)}.get()) + GENERATE(0U, 1U);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &tight) == 0);
    CHECK_NOTHROW(a.send(b, "hello"));
    REQUIRE(setrlimit(RLIMIT_NOFILE, &usual) == 0);

    b.start(b.port);
    b.transport->set_peers({a.contact()});
    CHECK(a_reaches_b());
}

TEST_CASE_METHOD(TwoNodes, "a goodbye gets out") {
    a.send(b, "hello");
    REQUIRE(loop.run_until([&] { return !b.messages.empty(); }));
    a.send(b, "goodbye");
    a.transport.reset();
    CHECK(loop.run_until([&] { return b.messages.back() == "goodbye"; }));
}

TEST_CASE_METHOD(TwoNodes, "a busy port is an error with a cure") {
    CHECK_THROWS_MATCHES(b.start(a.port), Error, Catch::Predicate<Error>([&](const Error& error) {
                             return error.message.find(a.contact().address) != std::string::npos &&
                                    error.cure.find("--listen") != std::string::npos;
                         }));
}

}  // namespace grid::gossip
