#include "node/transfer/download.hpp"

#include <deque>
#include <map>

#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;

namespace {

constexpr NodeId self{1}, holder{2}, other{3};

}  // namespace

TEST_CASE("a download moves on from a holder that fails, and gives up when all do") {
    const bool second_works = GENERATE(true, false);
    Download download(5, {holder, other, self}, self, 0);
    for (Millis now = 0ms; !download.complete() && !download.hopeless(); now += 100ms) {
        REQUIRE(now < 10s);
        while (const auto ask = download.next(now)) {
            REQUIRE(ask->from != self);
            ask->from == other&& second_works ? download.stored(*ask, {true}) : download.failed(*ask, now);
        }
    }
    CHECK(download.complete() == second_works);
}

TEST_CASE("downloaders of one file serve each other") {
    constexpr std::size_t chunks = 128, machines = 10;
    constexpr NodeId home{100};
    std::vector<Download> downloads;
    std::vector<NodeId> ids;
    for (std::size_t i = 0; i < machines; ++i) {
        downloads.emplace_back(chunks, std::vector{home}, ids.emplace_back(NodeId{i}), i * 7919);
    }
    // Every machine sends one chunk a step.
    std::map<NodeId, std::deque<std::pair<std::size_t, Download::Ask>>> asked;
    std::size_t sent_by_home = 0;
    for (Millis now = 0ms; !std::ranges::all_of(downloads, &Download::complete); now += 20ms) {
        REQUIRE(now < 1min);
        for (std::size_t i = 0; i < machines; ++i) {
            while (const auto ask = downloads[i].next(now)) asked[ask->from].emplace_back(i, *ask);
        }
        for (auto& [source, queue] : asked) {
            if (queue.empty()) continue;
            const auto [asker, ask] = queue.front();
            queue.pop_front();
            const Progress has = source == home
                                     ? Progress{true, {}, ids}
                                     : Progress{false, downloads[static_cast<std::size_t>(source)].chunks()};
            sent_by_home += source == home ? 1 : 0;
            has.whole || has.chunks[ask.chunk] ? downloads[asker].stored(ask, has)
                                               : downloads[asker].absent(ask, has, now);
        }
    }
    CHECK(sent_by_home < 3 * chunks);
}
