// The real Scheduler on pretend machines. It plans after every single event, which is its worst case.
#include <fmt/format.h>

#include <map>
#include <random>

#include "node/coordinator/scheduler.hpp"
#include "tests/bench/measures.hpp"

namespace grid::bench {
namespace {

constexpr int cores_each = 20, users = 20;
constexpr job::BatchId shapes = 100;
constexpr job::Proc jobs_each = 1'000'000;
constexpr Millis longest_job = 20min, simulated = 20min;

class SchedulingPool {
public:
    // Its users' caps keep `busy_percent` of the slots in use.
    SchedulingPool(std::size_t nodes, std::size_t busy_percent) : nodes_(nodes) {
        for (std::size_t i = 0; i < nodes; ++i) advertise(i, "");
        for (job::BatchId id = 1; id <= shapes; ++id) {
            const std::string owner = fmt::format("user{}", id % users);
            const job::Attributes shape{{"RequestMemory", std::to_string(1000 + id)},
                                        {"Requirements", R"(TARGET.OpSys == "LINUX")"}};
            scheduler_.add_batch(id, job::describe({jobs_each, shape}, id, owner), NodeId{1}, owner, "");
            if (busy_percent < 100)
                scheduler_.set_terms(id, {.max_running = static_cast<job::Proc>(
                                              nodes * cores_each * busy_percent / 100 / shapes)});
            scheduler_.set_waiting(id, 0, jobs_each, true);
        }
        // One plan may go on matching alone.
        for (job::BatchId idle_plans = 0; idle_plans <= shapes;)
            idle_plans = plan() == 0 ? idle_plans + 1 : 0;
    }

    double microseconds_per_decision() {
        const auto began = std::chrono::steady_clock::now();
        const Millis change_period = Millis{1h} / static_cast<std::int64_t>(nodes_ / 10);
        std::size_t decisions = 0, changes = 0;
        for (Millis next_change = now_, next_rematch = now_, end = now_ + simulated; now_ < end;) {
            const auto ending = endings_.extract(endings_.begin());
            scheduler_.ended(ending.mapped(), now_ = ending.key());
            if (now_ >= next_change) {
                // One desktop's owner comes, and then leaves.
                advertise(changes / 2 % (nodes_ / 10), changes % 2 == 0 ? "its owner's for now" : "");
                ++changes;
                next_change += change_period;
            }
            if (now_ >= next_rematch) {
                scheduler_.forget_matches();
                next_rematch += 1min;
            }
            decisions += plan();
        }
        return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count() /
               static_cast<double>(decisions);
    }

private:
    void advertise(std::size_t index, std::string closed) {
        auto machine =
            node::Machine::from(NodeId{index + 1}, fmt::format("m{}", index), machine_with(cores_each), "");
        machine.closed = std::move(closed);
        scheduler_.set_machine(std::move(machine));
    }

    std::size_t plan() {
        const auto choices = scheduler_.plan(1000, now_);
        for (const auto& choice : choices)
            endings_.emplace(now_ + Millis(random_() % longest_job.count()), choice.job);
        return choices.size();
    }

    std::size_t nodes_;
    node::Scheduler scheduler_;
    Millis now_ = 1000 * 24h;
    std::multimap<Millis, job::JobId> endings_;
    std::mt19937_64 random_{1};
};

}  // namespace

void simulate_decisions(std::size_t nodes) {
    fmt::print("microseconds a decision, when full: {:.1f}\n",
               SchedulingPool(nodes, 100).microseconds_per_decision());
    fmt::print("when half full: {:.1f}\n", SchedulingPool(nodes, 50).microseconds_per_decision());
}

}  // namespace grid::bench
