#include "tests/sim/voter_checks.hpp"

#include "node/coordinator/voters.hpp"

namespace grid::sim {
namespace {

std::vector<Machine*> eligible(const std::vector<Machine*>& machines) {
    std::vector<Machine*> always_on = machines;
    std::erase_if(always_on, [](const Machine* each) { return each->hardware().desktop; });
    return always_on.empty() ? machines : always_on;
}

// Some `voters` of them keep a majority whichever zone is lost.
bool can_lose_a_zone(const std::vector<Machine*>& machines, std::size_t voters) {
    std::map<std::string, std::size_t> zones;
    for (const Machine* each : machines)
        ++zones[each->hardware().zone.empty() ? each->name() : each->hardware().zone];
    std::size_t seats = 0;
    for (const auto& [zone, count] : zones) seats += std::min(count, voters / 2);
    return seats >= voters;
}

}  // namespace

std::size_t best_voter_count(const std::vector<Machine*>& machines) {
    const std::vector<Machine*> able = eligible(machines);
    if (able.size() < 3) return 1;
    return able.size() < 5 || (!can_lose_a_zone(able, 5) && can_lose_a_zone(able, 3)) ? 3 : 5;
}

std::string wrong_voters(const store::Config& config, const std::vector<Machine*>& machines) {
    const std::size_t count = best_voter_count(machines);
    if (config.voters.size() != count ||
        config.learners.size() != std::min(node::max_standbys, machines.size() - count))
        return fmt::format("there are {} voters and {} standbys", config.voters.size(),
                           config.learners.size());
    std::vector<Machine*> voters = eligible(machines);
    std::erase_if(voters, [&](const Machine* each) { return !config.voters.contains(each->id()); });
    if (voters.size() != count) return "a desktop or a dead machine votes";
    if (can_lose_a_zone(eligible(machines), count) && !can_lose_a_zone(voters, count))
        return "one zone has a majority of the voters";
    return "";
}

}  // namespace grid::sim
