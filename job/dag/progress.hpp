#pragma once

#include <set>

#include "job/dag/dag.hpp"

namespace grid::job::dag {

// What a node does next. Each try is its PRE script, its job and its POST script, as far as it has them.
enum class Step : std::uint8_t { blocked, pre, job, post, done, failed };

// How far a run of a DAG has come. It follows from the results of its steps alone, so a journal of those
// gives it again.
class Progress {
public:
    struct State {
        Step step = Step::blocked;
        std::uint32_t retry = 0;
        int result = 0;           // of its last step
        std::size_t parents = 0;  // that are not done
    };

    // The DAG must outlive it.
    explicit Progress(const Dag& dag);

    const State& state(std::size_t node) const { return states_[node]; }
    // The nodes that have a step to take, by priority and then as declared.
    const std::set<std::pair<std::int64_t, std::size_t>>& active() const { return active_; }
    std::size_t count(Step step) const;

    // Of an active node's step: 0 for success.
    void record(std::size_t node, int result);

private:
    void begin_try(std::size_t node);
    void end_try(std::size_t node);

    const Dag& dag_;
    std::vector<State> states_;
    std::set<std::pair<std::int64_t, std::size_t>> active_;
};

}  // namespace grid::job::dag
