#include "tests/sim/world.hpp"

#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "tests/support/catch.hpp"

namespace grid::sim {
namespace {

// Conditions can cost more than events do.
constexpr Millis condition_period = 100ms;
// Two runs that differ anywhere soon differ in the start, size or time of something.
constexpr std::size_t fingerprinted_bytes = 128;

}  // namespace

World::World(std::uint64_t its_seed)
    : seed(its_seed), random(its_seed), tracing_(std::getenv("GRID_SIM_TRACE") != nullptr) {}

void World::after(Millis delay, std::function<void()> action) {
    due_.emplace(now_ + delay, std::move(action));
}

void World::every(Millis period, std::function<void()> action) {
    repeat(period, repeated_.emplace_back(std::move(action)));
}

void World::repeat(Millis period, const std::function<void()>& action) {
    after(period, [this, period, &action] {
        action();
        repeat(period, action);
    });
}

bool World::run_until(const std::function<bool()>& condition, Millis limit) {
    for (const Millis end = now_ + limit; !condition(); run_for(condition_period)) {
        if (now_ >= end) return false;
    }
    return true;
}

void World::run_for(Millis duration) {
    const Millis end = now_ + duration;
    while (broken_.empty() && !due_.empty() && due_.begin()->first <= end) {
        const auto event = due_.extract(due_.begin());
        now_ = event.key();
        event.mapped()();
    }
    if (!broken_.empty()) throw std::runtime_error(std::exchange(broken_, {}));
    now_ = end;
}

void World::end() {
    if (!broken_.empty()) FAIL_CHECK(broken_);
    due_.clear();
    repeated_.clear();
}

void World::note(std::string_view who, std::string_view what) {
    add_to_fingerprint(what);
    if (on_note) on_note(who);
    if (tracing_) fmt::print(stderr, "{}\n", stamp(fmt::format("{:6} {}", who, what)));
}

void World::fault(std::string_view who, const std::string& kind, std::string_view detail) {
    ++faults[kind];
    note(who, fmt::format("{} {}", kind, detail));
}

void World::add_to_fingerprint(std::string_view bytes) {
    const std::string_view start = bytes.substr(0, fingerprinted_bytes);
    fingerprint_ = fingerprint_ * 31 + std::hash<std::string_view>{}(start) + bytes.size() + now_.count();
}

std::string World::stamp(std::string_view text) const {
    return fmt::format("[{:3}.{:03}] {}", now_ / 1s, now_.count() % 1000, text);
}

}  // namespace grid::sim
