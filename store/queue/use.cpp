#include "store/queue/use.hpp"

#include "store/pool/pool.hpp"
#include "store/pool/state_keys.hpp"
#include "store/records.hpp"

namespace grid::store {
namespace {

// More than one, so that expiry keeps up with the new rows and forgotten batches that drive it.
constexpr std::size_t expiries_at_once = 64;

double seconds(Millis duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

Millis run_time_of(const Attempt& attempt) {
    if (!attempt.outcomes.empty()) return attempt.outcomes.front().wall;
    return attempt.started_at == 0ms ? 0ms : std::max(0ms, attempt.ended_at - attempt.started_at);
}

void UseCharges::add(const BatchRecord& batch, const Attempt& attempt) {
    if (attempt.started_at == 0ms) return;
    Use& use = by_person_[{batch.owner, batch.person}];

    const auto held = [millis = static_cast<double>(run_time_of(attempt).count())](std::int64_t amount) {
        return millis * static_cast<double>(amount) / 1000;
    };
    for (const Placement& placement : attempt.placements) {
        use.cpu_seconds += held(placement.resources.cpus);
        use.memory_mb_seconds += held(placement.resources.memory_mb);
        use.gpu_seconds += held(placement.resources.gpus);
    }
    for (const Outcome& outcome : attempt.outcomes)
        use.busy_cpu_seconds += seconds(outcome.user_cpu + outcome.system_cpu);
    ++use.attempts;
}

void UseCharges::write(Table& table, Millis time) const {
    for (const auto& [who, use] : by_person_) {
        const std::string at = key(StateKey::use, time / 1h, who.first, who.second);
        UseRow row = load<UseRow>(table, at).value_or(UseRow{who.first, who.second});
        if (row.use.attempts == 0) expire_use(table, time);
        row.use.cpu_seconds += use.cpu_seconds;
        row.use.memory_mb_seconds += use.memory_mb_seconds;
        row.use.gpu_seconds += use.gpu_seconds;
        row.use.busy_cpu_seconds += use.busy_cpu_seconds;
        row.use.attempts += use.attempts;
        save(table, at, row);
    }
}

void expire_use(Table& table, Millis time) {
    const auto oldest = keys_of(table, key(StateKey::use), expiries_at_once);
    if (oldest.empty()) return;
    const Millis history = read_roster(table).settings.history;
    for (const std::string& at : oldest) {
        if (time - std::chrono::hours(key_number(at, 0) + 1) >= history) table.erase(at);
    }
}

}  // namespace grid::store
