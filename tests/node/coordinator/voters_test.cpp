#include "node/coordinator/voters.hpp"

#include <random>

#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;

namespace {

// A letter for each node: V voter, S standby, M member; lower case if it is gone; x for a voter that was
// removed. `zones` has a letter for each too, and `desktops` a d under each of those. Returns where the steps
// lead.
std::string settle(std::string pool, const std::string& zones = "", const std::string& desktops = "") {
    const auto id = [](std::size_t index) { return NodeId{index + 1}; };
    store::raft::Config config;
    std::vector<Candidate> nodes;
    for (std::size_t i = 0; i < pool.size(); ++i) {
        const bool up = std::isupper(pool[i]) != 0;
        if (pool[i] != 'x') {
            nodes.push_back({id(i), up, !up, up, up, true, desktops.empty() || desktops[i] != 'd',
                             zones.empty() ? "" : zones.substr(i, 1)});
        }
        if (std::toupper(pool[i]) == 'V' || pool[i] == 'x') config.voters.insert(id(i));
        if (std::toupper(pool[i]) == 'S') config.learners.insert(id(i));
    }
    for (int steps = 0; const auto next = next_config(config, id(0), nodes); ++steps) {
        REQUIRE(steps < 30);
        std::vector<NodeId> changed;
        std::ranges::set_symmetric_difference(config.voters, next->voters, std::back_inserter(changed));
        REQUIRE(changed.size() <= 1);
        REQUIRE(well_formed(*next));
        config = *next;
    }
    for (std::size_t i = 0; i < pool.size(); ++i) {
        const char role = config.voters.contains(id(i)) ? 'V' : (config.learners.contains(id(i)) ? 'S' : 'M');
        pool[i] = std::islower(pool[i]) != 0 ? static_cast<char>(std::tolower(role)) : role;
    }
    return pool;
}

std::size_t voters_in(std::string_view pool) {
    return static_cast<std::size_t>(std::ranges::count(pool, 'V') + std::ranges::count(pool, 'v'));
}

}  // namespace

TEST_CASE("the pool finds its voters one step at a time") {
    const auto [name, before, after] = GENERATE(table<std::string, std::string, std::string>({
        {"alone", "V", "V"},
        {"two machines survive no more than one", "VM", "VS"},
        {"three", "VMM", "VVV"},
        {"four", "VVVM", "VVVS"},
        {"many", "VMMMMMMMM", "VVVVVSSMM"},
        {"a lost voter is replaced", "VVVVvSSM", "VVVVmVSS"},
        {"with no successor it keeps its place", "VVv", "VVv"},
        {"five never become three", "VVVvv", "VVVvv"},
        {"a sole voter hands over", "vS", "mV"},
        {"a lost standby is replaced", "VVVVVsSM", "VVVVVmSS"},
        {"growth that fell through", "VVs", "VSm"},
        {"a removed voter is replaced", "VVxM", "VVmV"},
        {"or else the pool is smaller for it", "VVVVx", "VVVSm"},
    }));
    INFO(name);
    CHECK(settle(before) == after);
}

TEST_CASE("voters are spread over zones, and are always on") {
    using Text = std::string;
    const auto [name, before, zones, desktops, after] = GENERATE(table<Text, Text, Text, Text, Text>({
        {"three rooms", "VVVVVSSMM", "aaaaabbcc", "", "VVSSMVVVM"},
        {"three outlast a room where five cannot", "VVVVV", "aaabc", "", "VSSVV"},
        {"two rooms are evened out", "VVVVVSS", "aaaaabb", "", "VSSVVVV"},
        {"a room that is off is made up for", "VVVVvSS", "aabbcab", "", "VVVVmVS"},
        {"desktops give up their votes", "VVVMMM", "", "ddd---", "SSMVVV"},
        {"and do not make up the number", "VVVMM", "", "---dd", "VVVSS"},
        {"unless there are no others", "VMM", "", "ddd", "VVV"},
        {"or in the place of one that is lost", "VVvS", "", "---d", "VVmV"},
    }));
    INFO(name);
    const std::string settled = settle(before, zones, desktops);
    // Which of two equals is chosen does not matter.
    std::multiset<std::string> got, wanted;
    for (std::size_t i = 0; i < after.size(); ++i) {
        const std::string kind =
            (zones.empty() ? "" : zones.substr(i, 1)) + (desktops.empty() ? "" : desktops.substr(i, 1));
        if (std::toupper(settled[i]) == 'V') got.insert(settled[i] + kind);
        if (std::toupper(after[i]) == 'V') wanted.insert(after[i] + kind);
    }
    CHECK(got == wanted);
}

TEST_CASE("whoever is lost, the number of voters stays") {
    std::mt19937 random(GENERATE(range(0U, 300U)));
    std::string pool = "V", zones, desktops;
    pool.resize(1 + random() % 12, 'M');
    for (std::size_t i = 0; i < pool.size(); ++i) {
        zones += "abc"[random() % 3];
        desktops += random() % 4 == 0 ? 'd' : '-';
    }
    pool = settle(pool, zones, desktops);
    const std::size_t voters = voters_in(pool);
    for (char& node : pool) node = random() % 3 == 0 ? static_cast<char>(std::tolower(node)) : node;
    CAPTURE(pool, zones, desktops);
    if (2 * static_cast<std::size_t>(std::ranges::count(pool, 'V')) > voters)
        CHECK(voters_in(settle(pool, zones, desktops)) == voters);
    CHECK(voters % 2 == 1);
}
