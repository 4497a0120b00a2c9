#include "node/coordinator/shares.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace grid::node::scheduling {
namespace {

// So past use can tilt a split to three to one, but never lock anyone out.
constexpr double least_handicap = 0.5, greatest_handicap = 1.5;
// Differences in past use well below this part of a fair share do not tilt it.
constexpr double slight_use = 0.05;
// About three quarters of a shortfall are then made up before it is forgotten.
constexpr double handicap_power = 3;
// With more rivals than slots, past use alone decides. Whoever has waited for this part of the half-life
// with nothing running then goes before all but newcomers.
constexpr int patience_divisor = 6;
constexpr double overdue_factor = 1e-12;

double seconds(Millis time) { return std::chrono::duration<double>(time).count(); }

double dominant(const PastUse& use, const job::Resources& pool) {
    const auto part = [](double amount, std::int64_t whole) {
        return whole > 0 ? amount / static_cast<double>(whole) : 0;
    };
    return std::max(
        {part(use.cpus, pool.cpus), part(use.memory_mb, pool.memory_mb), part(use.gpus, pool.gpus)});
}

PastUse use_of(const job::Resources& resources) {
    return {static_cast<double>(resources.cpus), static_cast<double>(resources.memory_mb),
            static_cast<double>(resources.gpus)};
}

PastUse blend(const PastUse& a, double of_a, const PastUse& b, double of_b) {
    return {a.cpus * of_a + b.cpus * of_b, a.memory_mb * of_a + b.memory_mb * of_b,
            a.gpus * of_a + b.gpus * of_b};
}

double mean_life(Millis half_life) { return seconds(half_life) / std::numbers::ln2; }

}  // namespace

double Scales::share_of(const job::Resources& resources) const { return dominant(use_of(resources), pool); }

double Scales::past_share_of(const Share& share) const {
    return dominant(share.past, pool) / mean_life(half_life);
}

Place Scales::place_of(const Share& share, job::JobId next, bool with_gpus) const {
    job::Resources counted = share.running;
    if (!with_gpus) counted.gpus = 0;
    return {share_of(counted) * share.handicap / share.weight(),
            past_share_of(share) * (share.overdue ? overdue_factor : 1) / share.weight(), next};
}

void Scales::settle(Share& share, Millis wall) const {
    const Millis since = std::exchange(share.settled_at, wall);
    if (wall <= since) return;  // the clock may have been set back
    const double life = mean_life(half_life), lost = -std::expm1(-seconds(wall - since) / life);
    share.past = blend(share.past, 1 - lost, use_of(share.charged), lost * life);
}

void Scales::add_past(Share& share, const PastUse& use, Millis age, Millis wall) const {
    settle(share, wall);
    share.past = blend(share.past, 1, use, std::exp(-seconds(std::max(age, 0ms)) / mean_life(half_life)));
}

void Scales::add_run(Share& share, const job::Resources& resources, Millis time, Millis wall) const {
    settle(share, wall);
    const double life = mean_life(half_life);
    share.past = blend(share.past, 1, use_of(resources), -std::expm1(-seconds(time) / life) * life);
}

void Scales::review(const std::vector<Share*>& rivals, Millis wall) const {
    double past = 0, weight = 0;
    for (Share* share : rivals) {
        settle(*share, wall);
        const bool unserved = share->place && share->running_jobs == 0;
        share->unserved_since = unserved ? std::optional(share->unserved_since.value_or(wall)) : std::nullopt;
        share->overdue = unserved && wall - *share->unserved_since > half_life / patience_divisor;
        if (!share->place) continue;
        past += past_share_of(*share);
        weight += share->weight();
    }
    for (Share* share : rivals) {
        const double as_if_all = past_share_of(*share) / share->weight() * weight;
        share->handicap = std::clamp(std::pow((as_if_all + slight_use) / (past + slight_use), handicap_power),
                                     least_handicap, greatest_handicap);
    }
}

}  // namespace grid::node::scheduling
