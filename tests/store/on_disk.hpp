#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/units.hpp"
#include "store/rocks_database.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

namespace grid::store::test {

struct OnDisk {
    OnDisk() { reopen(); }
    Database& database() const { return *rocks; }

    void finish_a_flush() {
        std::unique_lock lock(mutex);
        REQUIRE(arrived.wait_for(lock, 60s, [&] { return !posted.empty(); }));
        const auto work = std::move(posted.front());
        posted.pop_front();
        lock.unlock();
        work();
    }

    void reopen() {
        rocks.reset();
        rocks = open_rocks_database(folder / "db", [this](std::function<void()> work) {
            const std::lock_guard lock(mutex);
            posted.push_back(std::move(work));
            arrived.notify_one();
        });
    }

    grid::test::TempFolder folder;
    std::mutex mutex;
    std::condition_variable arrived;
    std::deque<std::function<void()>> posted;
    std::unique_ptr<DiskDatabase> rocks;
};

template <class Source>
std::string listing(const Source& source, std::string_view prefix, std::string_view from = {},
                    int limit = 1 << 20) {
    std::string text;
    source.scan(prefix, from, [&](std::string_view key, std::string_view value) {
        text.append(key).append("=").append(value).append(" ");
        return --limit > 0;
    });
    return text;
}

}  // namespace grid::store::test
