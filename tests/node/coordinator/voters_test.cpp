#include "node/coordinator/voters.hpp"

#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;

namespace {

// A letter for each node: V voter, S standby, M member; lower case if it is gone. Returns where the steps
// lead.
std::string settle(std::string pool) {
    const auto id = [](std::size_t index) { return NodeId{index + 1}; };
    store::raft::Config config;
    std::vector<Candidate> nodes;
    for (std::size_t i = 0; i < pool.size(); ++i) {
        const bool up = std::isupper(pool[i]) != 0;
        nodes.push_back({id(i), up, !up, up});
        if (std::toupper(pool[i]) == 'V') config.voters.insert(id(i));
        if (std::toupper(pool[i]) == 'S') config.learners.insert(id(i));
    }
    for (int steps = 0; const auto next = next_config(config, id(0), nodes); ++steps) {
        REQUIRE(steps < 20);
        std::vector<NodeId> changed;
        std::ranges::set_symmetric_difference(config.voters, next->voters, std::back_inserter(changed));
        REQUIRE(changed.size() <= 1);
        config = *next;
    }
    for (std::size_t i = 0; i < pool.size(); ++i) {
        const char role = config.voters.contains(id(i)) ? 'V' : (config.learners.contains(id(i)) ? 'S' : 'M');
        pool[i] = nodes[i].gone ? static_cast<char>(std::tolower(role)) : role;
    }
    return pool;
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
    }));
    INFO(name);
    CHECK(settle(before) == after);
}
