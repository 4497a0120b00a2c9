#include "tests/sim/world.hpp"

#include <cstdlib>
#include <stdexcept>

namespace grid::sim {
namespace {

// Conditions can cost more than events do.
constexpr Millis condition_period = 50ms;

}  // namespace

World::World(std::uint64_t seed) : random(seed), tracing_(std::getenv("GRID_SIM_TRACE") != nullptr) {}

void World::after(Millis delay, std::function<void()> action) {
    due_.emplace(now_ + delay, std::move(action));
}

void World::every(Millis period, std::function<void()> action) {
    after(period, [this, period, action = std::move(action)] {
        action();
        every(period, action);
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
    if (!broken_.empty()) throw std::runtime_error(broken_);
    now_ = end;
}

void World::note(std::string_view who, std::string_view what) {
    add_to_fingerprint(what);
    if (on_note) on_note(who);
    if (tracing_) fmt::print(stderr, "{}\n", stamp(fmt::format("{:6} {}", who, what)));
}

void World::add_to_fingerprint(std::string_view bytes) {
    fingerprint_ = fingerprint_ * 31 + std::hash<std::string_view>{}(bytes) + now_.count();
}

std::string World::stamp(std::string_view text) const {
    return fmt::format("[{:3}.{:03}] {}", now_ / 1s, now_.count() % 1000, text);
}

}  // namespace grid::sim
