#pragma once

// The arithmetic of failure detection.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>

#include "base/units.hpp"

namespace grid::gossip {

// Further accusers that bring a suspicion down to its shortest. Two arrive within about a second.
inline constexpr std::size_t max_confirmations = 2;

// How long a suspect has to refute. The shortest wait outlasts a 3 s pause of a busy machine, and grows
// with the hops that a refutation needs. A lone accuser, who may be the sick one, waits three times that.
inline Millis suspicion_timeout(std::size_t pool_size, std::size_t confirmations, std::size_t expected) {
    const double shortest = 2000 + 1000 * std::max(1.0, std::log10(static_cast<double>(pool_size)));
    const double confirmed = confirmations >= expected ? 1
                                                       : std::log1p(static_cast<double>(confirmations)) /
                                                             std::log1p(static_cast<double>(expected));
    return Millis{std::lround(shortest * (3 - 2 * confirmed))};
}

// How often each node passes a rumour on. The most reaches three quarters of its neighbours, so a node
// rarely misses it; anti-entropy covers that case.
inline int times_to_tell(std::size_t pool_size) {
    return std::min(2 * static_cast<int>(std::bit_width(pool_size)) + 2, 12);
}

// Signs that this node is the slow one make it probe less often, and wait longer for answers.
class LocalHealth {
public:
    void worsen() { slowdown_ = std::min(slowdown_ + 1, max_slowdown); }
    void improve() { slowdown_ = std::max(slowdown_ - 1, 1); }
    Millis stretch(Millis duration) const { return duration * slowdown_; }

private:
    static constexpr int max_slowdown = 4;  // even then a probe ends within 4 s
    int slowdown_ = 1;
};

}  // namespace grid::gossip
