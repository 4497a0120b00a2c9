#include "gossip/loop.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/file.hpp"
#include "tests/gossip/test_loop.hpp"
#include "tests/support/catch.hpp"

namespace grid::gossip {

TEST_CASE("another thread can post to the loop and stop it") {
    Loop loop;
    std::thread::id ran_on;
    const std::jthread other([&] {
        loop.post([&] {
            ran_on = std::this_thread::get_id();
            loop.stop();
        });
    });
    loop.run();
    CHECK(ran_on == std::this_thread::get_id());
}

TEST_CASE("the hook follows each burst, and endless work cannot put it off") {
    Loop loop;
    int handled = 0;
    std::vector<int> seen_by_hook;
    std::function<void()> again = [&] { ++handled < 1000 ? loop.post(again) : loop.stop(); };
    loop.post(again);
    loop.after_events([&] { seen_by_hook.push_back(handled); });
    loop.run();
    CHECK(seen_by_hook.size() > 10);
    CHECK(seen_by_hook.size() < 100);
    CHECK(seen_by_hook.back() == 1000);
}

TEST_CASE("an exception leaves run, and the timer that threw it goes on") {
    Loop loop;
    loop.every(1ms, [] { throw Error{"broken", ""}; });
    CHECK_THROWS_WITH(loop.run(), "broken");
    CHECK_THROWS_WITH(loop.run(), "broken");
}

TEST_CASE("each signal reaches its handler") {
    TestLoop loop;
    int signals = 0;
    loop.on_signal({SIGUSR1, SIGUSR2}, [&] { ++signals; });
    REQUIRE(raise(SIGUSR1) == 0);
    REQUIRE(raise(SIGUSR2) == 0);
    CHECK(loop.run_until([&] { return signals == 2; }));
}

TEST_CASE("a watch fires while a stream is readable, and can end itself") {
    TestLoop loop;
    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    const Fd reader{ends[0]};
    Fd writer{ends[1]};
    std::string got;
    Watch watch;
    watch = loop.watch(reader.get(), [&] {
        char byte = 0;
        const ssize_t count = read(reader.get(), &byte, 1);
        if (count == 1) got += byte;
        if (count == 0) watch = {};
    });
    write_all(writer, "one at a time", "a socket");
    CHECK(loop.run_until([&] { return got == "one at a time"; }));
    writer = {};
    CHECK(loop.run_until([&] { return !watch; }));
}

}  // namespace grid::gossip
