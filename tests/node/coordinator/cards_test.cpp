// Which GPUs jobs get.

#include <random>
#include <set>

#include "tests/node/coordinator/scheduled_pool.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;
using namespace grid::node::scheduled;

TEST_CASE("jobs get only suitable cards that nothing else has, and all run in the end", "[scheduler]") {
    const unsigned seed = GENERATE(range(0U, 40U));
    CAPTURE(seed);
    std::mt19937 random(seed);
    Pool pool;
    std::vector<Card> cards;
    for (unsigned i = 0; i < 6; ++i) {
        const std::string capability = std::to_string(6 + i / 2);
        cards.push_back({fmt::format("GPU-{}", i), "model " + capability, capability, 8000});
    }
    const auto advertise = [&] {
        job::Attributes attributes = describe_cards(cards, "580", 13000);
        attributes.insert({{"Cpus", "8"}, {"Memory", "8000"}});
        pool.scheduler.set_machine(Machine::from(NodeId{1}, "m1", attributes, "", cards));
    };
    advertise();
    std::map<job::BatchId, std::string> least;
    std::size_t unstarted = 0;
    for (int step = 0; step < 60 || unstarted > 0; ++step) {
        REQUIRE(step < 1000);
        if (step < 60) {
            const std::string capability = std::to_string(6 + random() % 3);
            const job::Attributes wishes{{"RequestGPUs", std::to_string(random() % 3)},
                                         {"RequestCpus", std::to_string(1 + random() % 3)},
                                         random() % 2 == 0
                                             ? std::pair{"RequireGPUs", "Capability >= " + capability}
                                             : std::pair{"Requirements", "CUDACapability >= " + capability}};
            least[pool.submit(2, wishes, random() % 2 == 0 ? "ada" : "bob")] = capability;
            unstarted += 2;
        }
        cards[random() % cards.size()].holder = step < 60 && random() % 3 == 0 ? "miner" : "";
        advertise();
        pool.plan();
        unstarted -= pool.last.size();
        for (const Scheduler::Choice& choice : pool.last) {
            REQUIRE(std::ssize(choice.cards) == choice.resources.gpus);
            for (const std::string& uuid : choice.cards) {
                const Card& card = *std::ranges::find(cards, uuid, &Card::uuid);
                REQUIRE((card.holder.empty() && card.capability >= least.at(choice.job.batch)));
            }
        }
        std::set<std::string> given;
        for (const Scheduler::Choice& choice : pool.running) {
            for (const std::string& uuid : choice.cards) REQUIRE(given.insert(uuid).second);
        }
        pool.finish(std::min<std::size_t>(pool.running.size(), random() % 3));
    }
}
