#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "job/classad/node.hpp"

namespace grid::classad {

// Abandons a whole evaluation, so that isError() cannot catch it and go on.
struct OverBudget {};

// The work left to one evaluation, in bytes read or written. It bounds time and memory together.
class Budget {
public:
    // Each throws OverBudget.
    void spend_bytes(std::size_t bytes) {
        if (!try_spend_bytes(bytes)) throw OverBudget{};
    }
    void spend_steps(std::size_t steps) { spend_bytes(steps * bytes_per_step); }
    // For the ads in a value, which unlike its other parts can be much longer than the work that made them.
    void spend_on_printing(const Value& value);

    bool try_spend_bytes(std::size_t bytes) {
        if (bytes > left_) return false;
        left_ -= bytes;
        return true;
    }

private:
    static constexpr std::size_t bytes_per_step = 16;
    // A million steps: enough to walk the longest expression that parses, and tens of milliseconds.
    std::size_t left_ = bytes_per_step << 20;
};

// An ad, and where to look for the names that it lacks.
struct Scope {
    const Ad* ad = nullptr;
    const Scope* parent = nullptr;    // the ad that it is nested in
    const Scope* fallback = nullptr;  // tried last; HTCondor gives nested ads none
};

// One evaluation. Its methods throw OverBudget.
class Evaluator {
public:
    Evaluator(const Ad& my, const Context& context);
    Evaluator(const Evaluator&) = delete;

    struct Definition {
        const Node* node = nullptr;  // null if there is none
        const Scope* scope = nullptr;
    };

    Value evaluate(const Node& node, const Scope& scope);
    Value evaluate(const Node& node) { return evaluate(node, my_); }
    // In a scope and those around it, but not in its fallback.
    Definition find(std::string_view name, const Scope& scope);
    // Of the attribute that a name or a selection refers to.
    Definition definition(const Node& reference, const Scope& scope);
    // Evaluates inside a nested ad, where a bare name may also fall back to the other side.
    Value evaluate_within(const Node& node, const Record& ad);

    Budget& budget() { return budget_; }
    std::int64_t unix_time() const { return unix_time_; }
    std::uint64_t next_random();

private:
    Value dispatch(const Node& node, const Scope& scope);
    Value chain(const Node& node, const Scope& scope);
    Value conditional(const Node& node, const Scope& scope);
    Value name(const Node& node, const Scope& scope);
    Value select(const Node& node, const Scope& scope);
    Value select_from(const Value& from, const Node& node);
    Value subscript(const Node& node, const Scope& scope);
    Value call(const Node& node, const Scope& scope);
    std::vector<Value> operands(const Node& node, const Scope& scope);

    Value attribute(const Node& reference, const Scope& scope);
    const Scope& scope_of(const Record& record) const { return records_.at(record); }
    Value built_in(Keyword keyword, const Scope& scope);
    const Scope* scope_named(Keyword keyword, const Scope& scope);
    const Scope& outermost(const Scope& scope);
    Value record(const Scope& scope);
    Value copy(const Value& value);

    Scope my_;
    Scope target_;
    std::map<Record, Scope> records_;  // every ad that became a value
    Budget budget_;
    int depth_ = 0;
    std::int64_t unix_time_;
    std::uint64_t random_state_;
};

}  // namespace grid::classad
