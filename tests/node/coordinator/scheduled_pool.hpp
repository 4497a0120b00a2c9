#pragma once

#include "node/coordinator/scheduler.hpp"

namespace grid::node::scheduled {

struct Pool {
    Scheduler scheduler;
    Millis now = 1000 * 24h;
    job::BatchId batches = 0;
    std::vector<Scheduler::Choice> last, running;

    void machine(std::uint64_t id, int cpus, job::Attributes attributes = {},
                 const std::string& only_owner = "") {
        attributes.insert({{"Cpus", std::to_string(cpus)}, {"Memory", "8000"}, {"Disk", "1000"}});
        scheduler.set_machine(Machine::from(NodeId{id}, "m" + std::to_string(id), attributes, only_owner));
    }

    void allow(std::map<std::string, store::Allowance> allowances) {
        scheduler.set_settings({.allowances = std::move(allowances)});
    }

    // `who` is an account, or "account/person".
    job::BatchId submit(job::Proc count, job::Attributes attributes = {}, const std::string& who = "ada") {
        const std::string owner = who.substr(0, who.find('/'));
        ++batches;
        scheduler.add_batch(batches, job::describe({count, std::move(attributes)}, batches, owner), NodeId{1},
                            owner, who == owner ? "" : who.substr(owner.size() + 1));
        scheduler.set_waiting(batches, 0, count, true);
        return batches;
    }

    void learn(job::BatchId id, Millis run_time) {
        for (int run = 0; run < 8; ++run) scheduler.observe_run(id, run_time);
    }

    // The machine of each choice, as digits.
    std::string plan() {
        last = scheduler.plan(1000, now);
        running.insert(running.end(), last.begin(), last.end());
        std::string machines;
        for (const auto& choice : last) machines += std::to_string(static_cast<std::uint64_t>(choice.node));
        return machines;
    }

    // The oldest ones.
    void finish(std::size_t count = 1) {
        for (; count > 0; --count, running.erase(running.begin())) scheduler.ended(running.at(0).job, now);
    }
    void finish_all() { finish(running.size()); }

    int running_of(job::BatchId id) const {
        return static_cast<int>(
            std::ranges::count_if(running, [&](auto& each) { return each.job.batch == id; }));
    }
    std::string reason(job::BatchId id, job::Proc proc = 0) { return scheduler.wait_reason({id, proc}, now); }
};

inline const job::Attributes four_cores{{"RequestCpus", "4"}};
inline job::Attributes limited_to(Millis time) {
    return {{job::attribute::time_limit, std::to_string(time / 1s)}};
}

}  // namespace grid::node::scheduled
