#include "node/sessions/stream.hpp"

#include <functional>
#include <random>

#include "node/api/session_end.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;

namespace {

// Pipes with a small buffer, which the test fills and empties.
struct Pipes : Passage {
    static constexpr std::size_t capacity = 3000;

    const State& state() override { return news; }
    std::optional<std::size_t> write(std::string_view bytes) override {
        if (deaf) return std::nullopt;
        bytes = bytes.substr(0, capacity - in.size());
        in += bytes;
        return bytes.size();
    }
    void end_input() override { ++input_ends; }
    void resize(std::uint16_t rows, std::uint16_t /*columns*/) override { heights.push_back(rows); }
    std::optional<std::string> read(bool errors, std::size_t count) override {
        std::string& pipe = errors ? err : out;
        if (pipe.empty() && output_ended) return std::nullopt;
        std::string bytes = pipe.substr(0, count);
        pipe.erase(0, count);
        return bytes;
    }

    State news;
    std::string in, out, err;
    std::vector<std::uint16_t> heights;
    int input_ends = 0;
    bool deaf = false, output_ended = false;
};

// Loses a third of the messages, repeats some, and delivers them in any order.
struct Network {
    void post(const std::function<void()>& message) {
        for (auto copies = random() % 3; copies > 0; --copies) in_flight.push_back(message);
    }

    void deliver_some() {
        for (auto count = random() % 6; count > 0 && !in_flight.empty(); --count) {
            std::swap(in_flight[random() % in_flight.size()], in_flight.back());
            const auto message = std::move(in_flight.back());
            in_flight.pop_back();
            try {
                message();
            } catch (const Error&) {
                ++refused;
            }
        }
    }

    std::mt19937 random;
    std::vector<std::function<void()>> in_flight;
    int refused = 0;
};

}  // namespace

TEST_CASE("a session passes each byte once and in order, whatever the network does", "[session]") {
    const auto seed = GENERATE(range(1U, 21U));
    CAPTURE(seed);
    Network network{std::mt19937(seed)};
    std::string input(300'000, '\0');
    for (char& byte : input) byte = static_cast<char>(network.random());

    // The command copies its input to both outputs, and exits at its end.
    Pipes pipes;
    Stream stream(pipes, launcher::Errand::command);
    api::SessionEnd client("name");
    std::string out;
    std::string err;
    std::uint16_t height = 0;
    for (std::size_t written = 0, step = 0; !client.output_ended() || client.must_send(); ++step) {
        REQUIRE(step < 100'000);
        const auto piece = std::string_view(input).substr(written, std::min(client.room(), 1 + step % 5000));
        client.write(piece);
        written += piece.size();
        if (written == input.size()) client.end_input();
        if (step % 50 == 0 && written < input.size()) client.resize(++height, 80);
        if (client.must_send()) {
            network.post([&, request = client.send()] {
                network.post([&, reply = stream.send(request)] { client.take(reply); });
            });
        }
        if (client.may_receive()) {
            network.post([&, offset = client.receive().offset] {
                network.post([&, reply = stream.receive(offset)] { client.take(reply); });
            });
        }
        network.deliver_some();
        if (pipes.out.size() < Pipes::capacity) {
            pipes.out += pipes.in;
            pipes.err += std::exchange(pipes.in, {});
            if (pipes.input_ends > 0) pipes.news.farewell = {.code = 7};
        }
        out += std::exchange(client.arrived().data, {});
        err += std::exchange(client.arrived().errors, {});
    }
    CHECK((out == input && err == input));
    CHECK(client.arrived().exit_code == 7);
    CHECK(pipes.input_ends == 1);
    CHECK(std::ranges::is_sorted(pipes.heights));
    CHECK(pipes.heights.back() == height);
    CHECK(network.refused > 0);  // some requests came far too late
}

TEST_CASE("a session refuses an offset that would leave a gap", "[session]") {
    Pipes pipes;
    Stream stream(pipes, launcher::Errand::command);
    CHECK_THROWS_AS(stream.send({.offset = 1, .data = "b"}), Error);
    CHECK_THROWS_AS(stream.receive(1), Error);
    CHECK(pipes.in.empty());
}

TEST_CASE("each direction of a connection ends by itself", "[session]") {
    Pipes pipes;
    Stream stream(pipes, launcher::Errand::connection);
    pipes.out = "last";
    pipes.output_ended = true;
    CHECK(stream.receive(0).data == "last");
    CHECK(stream.receive(4).end);
    CHECK_FALSE(stream.send({.data = "more"}).closed);
    CHECK(pipes.in == "more");
    pipes.deaf = true;
    CHECK(stream.send({.offset = 4, .data = "in vain"}).closed);
}

TEST_CASE("a command ends even if what it left behind keeps writing", "[session]") {
    Pipes pipes;
    Stream stream(pipes, launcher::Errand::command);
    pipes.news.farewell.emplace();
    api::Receive::Reply reply;
    while (!reply.end) {
        REQUIRE(reply.next_offset < 10 * mib);
        pipes.out.assign(mib, 'y');
        reply = stream.receive(reply.next_offset);
        CHECK(reply.size() == api::max_session_piece);
    }
}
