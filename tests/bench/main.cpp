// The parts of scripts/bench that need grid's own code.
#include <cstdio>
#include <vector>

#include "base/error.hpp"
#include "tests/bench/measures.hpp"

grid::job::Attributes grid::bench::machine_with(int cores) {
    return {{"Cpus", std::to_string(cores)}, {"Memory", std::to_string(2048 * cores)},
            {"Disk", "500000000"},           {"Arch", "\"X86_64\""},
            {"OpSys", "\"LINUX\""},          {"HasFileTransfer", "true"}};
}

int main(int argc, char** argv) try {
    using namespace grid::bench;
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() == 4 && words[0] == "workers") {
        pretend_to_work(words[1], std::stoi(words[2]), std::stoi(words[3]));
    } else if (words.size() == 2 && words[0] == "gossip") {
        simulate_gossip(std::stoul(words[1]));
    } else if (words.size() == 2 && words[0] == "decisions") {
        simulate_decisions(std::stoul(words[1]));
    } else {
        std::fputs("usage: grid_load workers TOKEN COUNT CORES | gossip NODES | decisions NODES\n", stderr);
        return 2;
    }
    return 0;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "grid_load: %s\n", failure.what());
    return 1;
}
