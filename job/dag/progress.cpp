#include "job/dag/progress.hpp"

#include <algorithm>

namespace grid::job::dag {

Progress::Progress(const Dag& dag) : dag_(dag), states_(dag.nodes.size()) {
    for (const Node& node : dag.nodes) {
        for (const std::size_t child : node.children) states_[child].parents += node.done ? 0 : 1;
    }
    for (std::size_t node = 0; node < states_.size(); ++node) {
        if (dag.nodes[node].done) {
            states_[node].step = Step::done;
        } else if (states_[node].parents == 0) {
            begin_try(node);
        }
    }
}

std::size_t Progress::count(Step step) const {
    return static_cast<std::size_t>(std::ranges::count(states_, step, &State::step));
}

void Progress::record(std::size_t node, int result) {
    State& state = states_[node];
    state.result = result;
    if (state.step == Step::pre && result == 0) {
        state.step = Step::job;
    } else if (state.step == Step::job && !dag_.nodes[node].post.empty()) {
        state.step = Step::post;  // which has the last word, even on a job that failed
    } else {
        end_try(node);
    }
}

void Progress::begin_try(std::size_t node) {
    states_[node].step = dag_.nodes[node].pre.empty() ? Step::job : Step::pre;
    active_.emplace(-dag_.nodes[node].priority, node);
}

void Progress::end_try(std::size_t node) {
    State& state = states_[node];
    const Node& described = dag_.nodes[node];
    if (state.result != 0 && state.retry < described.retries && state.result != described.unless_exit) {
        ++state.retry;
        return begin_try(node);
    }
    active_.erase({-described.priority, node});
    state.step = state.result == 0 ? Step::done : Step::failed;
    if (state.step == Step::failed) return;
    for (const std::size_t child : described.children) {
        if (--states_[child].parents == 0 && states_[child].step == Step::blocked) begin_try(child);
    }
}

}  // namespace grid::job::dag
