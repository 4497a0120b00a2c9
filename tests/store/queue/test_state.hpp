#pragma once

#include "base/codec.hpp"
#include "store/queue/entry.hpp"
#include "store/queue/queue.hpp"
#include "tests/sim/memory_database.hpp"

namespace grid::test {

// The replicated state, with one log entry for each command.
struct State {
    sim::MemoryDatabase table;
    store::Queue queue{table};
    Millis time = 1000s;
    std::uint64_t index = 0;

    // Throws the command's refusal.
    std::uint64_t apply(store::Command command) {
        return *store::apply_entry(table, ++index, {time, {std::move(command)}}).answers.front();
    }

    store::Accept prepare(const std::string& key, store::Proc count, const std::string& owner = "ada") {
        const store::BatchId id = apply(store::Reserve{owner, key});
        const std::string bytes = encode(job::describe({.count = count}, id, owner));
        return {.last = {id, hash_of(bytes), 0, bytes}, .home = NodeId{1}, .delivers = true};
    }

    store::BatchId submit(store::Proc count, const std::string& owner = "ada") {
        const store::Accept accept = prepare(std::to_string(index), count, owner);
        apply(accept);
        return accept.last.batch;
    }

    store::AttemptId assign(store::JobId job) {
        return {job, static_cast<std::uint32_t>(apply(store::Assign{job, {{.node = NodeId{2}}}}))};
    }

    std::uint64_t finish(store::AttemptId attempt, int exit_code = 0) {
        return apply(store::Finish{attempt, {{.exit_code = exit_code}}});
    }

    std::uint64_t act(store::Verb verb, std::vector<job::Selector> jobs, const std::string& caller = "ada") {
        return apply(store::Act{index, verb, {caller}, std::move(jobs)});
    }

    std::size_t rows() const {
        std::size_t count = 0;
        table.scan({}, {}, [&](std::string_view, std::string_view) { return ++count > 0; });
        return count;
    }
};

}  // namespace grid::test
