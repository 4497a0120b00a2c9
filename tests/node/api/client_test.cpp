#include "node/api/client.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <future>

#include "node/api/line.hpp"
#include "tests/node/api/fake_node.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

namespace grid::api {
namespace {

using Catch::Contains;
using test::error_of;
using test::FakeNode;
using test::TempFolder;

// What a killed node leaves behind.
void leave_stale_socket(const std::string& folder) {
    const Fd handle = open_file(folder, O_PATH);
    sockaddr_un address{.sun_family = AF_UNIX};
    path_through(handle, socket_file).copy(address.sun_path, sizeof address.sun_path - 1);
    const Fd dead(socket(AF_UNIX, SOCK_STREAM, 0));
    REQUIRE(bind(dead.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
}

TEST_CASE("a request is one flat map with its op, and a reply with ok") {
    const std::string request = encode_request(Remove{{.ids = {"7"}, .reason = "why"}});
    const Document document(request);
    CHECK(document.root().find("op")->text() == "rm");
    CHECK(document.root().find("ids")->element(0).text() == "7");
    CHECK(Document(encode_request(Status{})).root().map_size() == 1);
    CHECK(decode_reply<Reserve::Reply>(encode_reply(Reserve::Reply{7})).cluster == 7);
    CHECK(Document(encode_reply(Done{})).root().find("ok")->boolean());
}

TEST_CASE("a failed reply throws its error, and a strange one is malformed") {
    const Error error = error_of([] { decode_reply<Done>(encode_error({"no", "ask again", "denied"})); });
    CHECK(std::vector{error.message, error.cure, error.code} ==
          std::vector<std::string>{"no", "ask again", "denied"});
    const std::string strange = GENERATE(as<std::string>{}, "", "\x80", "\x90", "\x81\xa2ok\xc2");
    CHECK(error_of([&] { decode_reply<Done>(strange); }).code == "malformed");
}

TEST_CASE("GRID_DIR picks the node's folder, made absolute") {
    setenv("GRID_DIR", "./some/node/", 1);
    CHECK(node_folder() == std::filesystem::current_path() / "some/node");
    setenv("GRID_DIR", "", 1);
    CHECK_THAT(node_folder(), Catch::StartsWith("/") && Catch::EndsWith("/grid"));
    unsetenv("GRID_DIR");
}

TEST_CASE("a client gets replies and refusals, however long the folder's path") {
    const TempFolder temp;
    const std::string folder = temp / std::string(200, 'x');
    std::filesystem::create_directory(folder);
    FakeNode node(folder);
    node.on<Reserve>([](const Reserve& request) {
        if (request.key.empty()) throw Error("no key", "give one");
        return Reserve::Reply{request.key.size()};
    });
    Client client(folder);
    CHECK(client.call(Reserve{"abc"}).cluster == 3);
    CHECK(error_of([&] { client.call(Reserve{}); }).message == "no key");
    CHECK(error_of([&] { client.call(Reserve{std::string(max_message_bytes, 'k')}); }).code == "too_large");
    CHECK(client.call(Reserve{"a"}).cluster == 1);
}

TEST_CASE("with no node running, a client says to type grid up") {
    const TempFolder temp;
    std::string folder = temp.path();
    SECTION("no folder") { folder = temp / "missing"; }
    SECTION("no socket") {}
    SECTION("a stale socket") { leave_stale_socket(folder); }
    const Error error = error_of([&] { Client(folder).call(Status{}); });
    CHECK(error.code == "no_node");
    CHECK_THAT(error.message, Contains(folder));
    CHECK_THAT(error.cure, Contains("`grid up`"));
}

TEST_CASE("a client notices that the node died during a call") {
    const TempFolder folder;
    auto node = std::make_unique<FakeNode>(folder.path());
    auto call = std::async(std::launch::async, [&] { Client(folder.path()).call(Wait{.ids = {"7"}}); });
    node->received<Wait>(1);
    node.reset();
    const Error error = error_of([&] { call.get(); });
    CHECK(error.code == "unavailable");
    CHECK_THAT(error.message, Contains("stopped before it answered"));
}

TEST_CASE("a client gives up on a silent node") {
    const TempFolder folder;
    const FakeNode node(folder.path());
    Client client(folder.path(), 20ms);
    for (int call = 0; call < 2; ++call) {
        const Error error = error_of([&] { client.call(Wait{.timeout = 0.01}); });
        CHECK(error.code == "unavailable");
        CHECK_THAT(error.message, Contains("did not answer within 30ms"));
    }
}

TEST_CASE("a client that found no node reaches one that starts later") {
    const TempFolder folder;
    Client client(folder.path());
    CHECK_THROWS_AS(client.call(Reserve{}), NodeLost);
    FakeNode node(folder.path());
    node.answer<Reserve>({4});
    CHECK(client.call(Reserve{}).cluster == 4);
}

TEST_CASE("a line closes however many failures to connect it has left unread") {
    const TempFolder folder;
    // Each fails at once, as one does every few milliseconds for an idle client whose node is down.
    const auto dial_many = [&](zmq::context_t& context) {
        zmq::socket_t socket(context, zmq::socket_type::dealer);
        socket.set(zmq::sockopt::immediate, true);
        socket.set(zmq::sockopt::reconnect_ivl, 1);
        for (int i = 0; i < 5000; ++i) socket.connect("ipc://" + folder / std::to_string(i));
        return socket;
    };
    std::optional<Line> idle(std::in_place, dial_many, "ipc://" + folder / "absent");
    Line heeded(dial_many, "ipc://" + folder / "absent");
    for (int failures = 0; failures < 10'000;) failures += heeded.await(1min).refused ? 1 : 0;
    CHECK(idle->is_stale());
    idle.reset();
}

TEST_CASE("a line does not wait to send after libzmq has given up on its connection") {
    const TempFolder folder;
    const std::string endpoint = "ipc://" + folder / "other";
    zmq::context_t elsewhere;
    zmq::socket_t other_service(elsewhere, zmq::socket_type::router);
    other_service.set(zmq::sockopt::plain_server, true);
    other_service.bind(endpoint);

    Line line([](zmq::context_t& context) { return zmq::socket_t(context, zmq::socket_type::dealer); },
              endpoint);
    // More than a queue holds, so that it does not matter when the handshake fails.
    for (int i = 0; i < 2000; ++i) line.send("hello");
    Line::News news;
    while (!news.dropped && !news.reply) news = line.await(1min);
    CHECK(news.dropped);
}

}  // namespace
}  // namespace grid::api
