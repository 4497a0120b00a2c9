#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <random>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "base/units.hpp"

namespace grid::sim {

// True time, and the only source of chance. So a seed decides all that happens.
class World {
public:
    explicit World(std::uint64_t its_seed);

    Millis now() const { return now_; }
    void after(Millis delay, std::function<void()> action);
    void every(Millis period, std::function<void()> action);
    // False if `limit` passed first. Throws std::runtime_error once a requirement is broken.
    bool run_until(const std::function<bool()>& condition, Millis limit);
    void run_for(Millis duration);
    // Fails the test if something was found broken after the world last ran.
    void end();

    std::uint64_t below(std::uint64_t end) { return random() % end; }
    bool chance(std::uint64_t percent) { return below(100) < percent; }
    Millis between(Millis least, Millis most) { return least + Millis(below((most - least).count() + 1)); }
    template <class T>
    T one_of(std::initializer_list<T> choices) {
        return choices.begin()[below(choices.size())];
    }

    // Does not throw, because the code under test might catch it.
    template <class... Values>
    void require(bool holds, fmt::format_string<const Values&...> otherwise, const Values&... values) {
        if (!holds && broken_.empty()) broken_ = stamp(fmt::format(otherwise, values...));
    }

    // Printed if GRID_SIM_TRACE is set.
    void note(std::string_view who, std::string_view what);
    // Notes a fault, and counts it.
    void fault(std::string_view who, const std::string& kind, std::string_view detail = "");
    void add_to_fingerprint(std::string_view bytes);
    std::uint64_t fingerprint() const { return fingerprint_; }

    const std::uint64_t seed;
    std::mt19937_64 random;
    std::map<std::string, std::uint64_t> faults;  // how many of each kind
    std::function<void(std::string_view who)> on_note;

private:
    void repeat(Millis period, const std::function<void()>& action);
    std::string stamp(std::string_view text) const;

    Millis now_{};
    std::multimap<Millis, std::function<void()>> due_;
    std::list<std::function<void()>> repeated_;
    std::string broken_;
    std::uint64_t fingerprint_ = 0;
    bool tracing_;
};

}  // namespace grid::sim
