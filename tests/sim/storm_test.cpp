// Whole pools, used and abused at random. GRID_SIM_SEED picks one seed, and GRID_SIM_TRACE tells its story.

#include "store/records.hpp"
#include "tests/sim/faults.hpp"
#include "tests/sim/users.hpp"
#include "tests/support/catch.hpp"

namespace grid::sim {
namespace {

constexpr Millis storm_time = 60s;

// The first can run every job; others may be too small, or only submit.
std::vector<std::int64_t> random_machines(World& world, std::size_t count) {
    std::vector<std::int64_t> cpus{2};
    while (cpus.size() < count) cpus.push_back(world.one_of({0, 1, 2, 4}));
    return cpus;
}

void scatter(World& world, std::uint64_t times, const std::function<void()>& action) {
    for (; times > 0; --times) world.after(world.between(0ms, storm_time), action);
}

// Results that have no folder to go to stay for good.
bool holds_unfetched_result(std::string_view key, const store::Queue& queue) {
    const store::JobId job{store::key_number(key, 0), static_cast<store::Proc>(store::key_number(key, 1))};
    const auto attempt = queue.attempt({job, static_cast<std::uint32_t>(store::key_number(key, 2))});
    return attempt && attempt->phase == store::Phase::finished && !queue.batch(job.batch)->delivers;
}

std::string leftovers(Machine& machine, const store::Queue& queue) {
    if (!machine.up()) return "its node";
    if (!machine.sandboxes().empty()) return "an attempt's folder";
    if (machine.unanswered() > 0) return "an unanswered request";
    std::string found;
    using node::LocalKey;
    for (const LocalKey kind : {LocalKey::hold, LocalKey::submission, LocalKey::journal, LocalKey::claim}) {
        machine.database().scan(store::key(kind), {}, [&](std::string_view key, std::string_view /*value*/) {
            if (kind == LocalKey::hold && holds_unfetched_result(key, queue)) return true;
            found =
                fmt::format("a record '{}' of batch {}", static_cast<char>(kind), store::key_number(key, 0));
            return false;
        });
    }
    return found;
}

void await_tidiness(Pool& pool) {
    for (const auto& machine : pool.machines) machine->skip_wall_clock(store::Queue::logs_kept_for + 24h);
    pool.await([&]() -> std::string {
        if (std::string problem = pool.unsettled(); !problem.empty()) return problem;
        const store::Queue queue(pool.coordinator()->node().replica().state());
        for (const auto& machine : pool.machines) {
            if (const std::string left = leftovers(*machine, queue); !left.empty())
                return fmt::format("{} still has {}", machine->name(), left);
        }
        return "";
    });
}

// Returns a fingerprint of all that happened.
std::uint64_t weather_storm(std::uint64_t seed) {
    World world(seed);
    const std::size_t size = 1 + seed % 7;
    const std::vector<std::int64_t> cpus = random_machines(world, size);
    Pool pool(world, cpus, size - world.below(std::min<std::size_t>(size, 3)));
    pool.call(pool[0], api::Config{{{"lease", world.one_of({"3s", "8s", "30s"})}}});
    Users users(pool);
    Faults faults(pool);

    pool.network.weather =
        world.one_of<Network::Weather>({{}, {1, 1, 2, 300ms}, {5, 5, 5, 3s}, {15, 2, 1, 10s}});
    for (const auto& machine : pool.machines) scatter(world, 1, [&machine] { machine->start(); });
    scatter(world, 10, [&] { users.submit_something(); });
    scatter(world, 80, [&] { users.meddle(); });
    scatter(world, world.one_of({3, 10, 25}), [&] { faults.strike(); });
    scatter(world, world.one_of({0, 5, 15}), [&] { faults.pounce(); });
    world.run_for(storm_time);

    faults.cease();
    pool.await([&] { return pool.unsettled(); });
    users.see_through();
    await_tidiness(pool);
    return world.fingerprint();
}

void weather_storms(std::uint64_t first, std::uint64_t count) {
    if (const char* chosen = std::getenv("GRID_SIM_SEED")) first = std::stoull(chosen), count = 1;
    for (std::uint64_t seed = first; seed < first + count; ++seed) {
        INFO("to replay: GRID_SIM_SEED=" << seed
                                         << " GRID_SIM_TRACE=1 build/sim_test 'pools weather storms'");
        CHECK_NOTHROW(weather_storm(seed));
    }
}

}  // namespace

TEST_CASE("pools weather storms") { weather_storms(0, 56); }

TEST_CASE("pools weather thousands of storms", "[.long]") { weather_storms(56, 2000); }

TEST_CASE("a seed replays exactly") {
    const std::uint64_t first = weather_storm(4);
    CHECK(weather_storm(4) == first);
    CHECK(weather_storm(11) != first);
}

}  // namespace grid::sim
