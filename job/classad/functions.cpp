// Finding a function, and the functions that concern types and evaluation itself.

#include "job/classad/functions.hpp"

#include "base/error.hpp"

namespace grid::classad {
namespace {

template <class T>
Value has_type(const Call& call) {
    return {call[0].get<T>() != nullptr};
}

Value if_then_else(const Call& call) {
    Value test = truth_of(call.evaluator.evaluate(call.nodes[0], call.scope));
    if (!test.get<bool>()) return test;
    return call.evaluator.evaluate(call.nodes[test.is_true() ? 1 : 2], call.scope);
}

Value eval(const Call& call) {
    const auto source = to_text(call[0], call.budget());
    if (!source) return error_value();
    // A failed parse throws, which takes as long as this many steps.
    constexpr std::size_t steps_per_parse = 500;
    call.budget().spend_steps(steps_per_parse + source->size());
    try {
        return call.evaluator.evaluate(Expr::parse(*source).root(), call.scope);
    } catch (const Error&) {
        return error_value();
    }
}

// HTCondor looks only in the current ad.
Value unparse(const Call& call) {
    const Node& reference = call.nodes[0];
    if (reference.kind == Node::Kind::select) return {""};
    if (reference.kind != Node::Kind::name) return error_value();
    const Expr* expr = call.scope.ad->find(reference.name());
    std::string text = expr ? display(expr->root()) : "";
    call.budget().spend_steps(text.size());
    return {std::move(text)};
}

// An attribute named as the first argument stands for its expression, not for its value.
Value eval_in_each_context(const Call& call) {
    const Node* defined = call.evaluator.definition(call.nodes[0], call.scope).node;
    const Node& expr = defined ? *defined : call.nodes[0];
    const Value contexts = call.evaluator.evaluate(call.nodes[1], call.scope);
    if (!contexts.get<List>()) return is_undefined(contexts) ? Value{} : error_value();
    std::vector<Value> results;
    for (const Value& context : **contexts.get<List>()) {
        if (const auto* ad = context.get<Record>()) {
            results.push_back(call.evaluator.evaluate_within(expr, *ad));
        } else {
            results.push_back(is_undefined(context) ? Value{} : error_value());
        }
    }
    return list_value(std::move(results));
}

Value count_matches(const Call& call) {
    const Value results = eval_in_each_context(call);
    if (!results.get<List>()) return is_undefined(results) ? Value{0} : error_value();
    return {std::ranges::count_if(**results.get<List>(), &Value::is_true)};
}

// An expression cannot read a machine's accounts, so only the default is left.
Value user_home(const Call& call) {
    if (call.size() == 2 && call.all_strings(1)) return call[1];
    return call[0].get<std::string>() || is_undefined(call[0]) ? Value{} : error_value();
}

// A pool has no map files, so only the default is left.
Value user_map(const Call& call) {
    if (is_error(call[0]) || is_error(call[1])) return error_value();
    return call.size() == 4 ? call[3] : Value{};
}

using enum Function::Reads;
using enum Function::Arguments;

constexpr auto core_table = std::to_array<Function>({
    {"isUndefined", 1, 1, has_type<Undefined>},
    {"isError", 1, 1, has_type<ErrorValue>},
    {"isBoolean", 1, 1, has_type<bool>},
    {"isInteger", 1, 1, has_type<std::int64_t>},
    {"isReal", 1, 1, has_type<double>},
    {"isString", 1, 1, has_type<std::string>},
    {"isList", 1, 1, has_type<List>},
    {"isClassAd", 1, 1, has_type<Record>},
    {"isAbsTime", 1, 1, has_type<AbsTime>},
    {"isRelTime", 1, 1, has_type<RelTime>},
    {"ifThenElse", 3, 3, if_then_else, arguments, as_written},
    {"eval", 1, 1, eval, any_attribute},
    {"unparse", 1, 1, unparse, arguments, as_written},
    {"evalInEachContext", 2, 2, eval_in_each_context, arguments, as_written},
    {"countMatches", 2, 2, count_matches, arguments, as_written},
    {"debug", 1, 1, [](const Call& call) { return call[0]; }},
    {"userHome", 1, 2, user_home},
    {"userMap", 2, 4, user_map},
});

}  // namespace

std::span<const Function> core_functions() { return core_table; }

const Function* find_function(std::string_view name) {
    for (const auto table :
         {core_functions(), number_functions(), string_functions(), list_functions(), string_list_functions(),
          regex_functions(), time_functions(), argument_functions()}) {
        for (const Function& function : table) {
            if (function.name.size() == name.size() && same_ignoring_case(function.name, name))
                return &function;
        }
    }
    return nullptr;
}

std::optional<std::string> to_text(const Value& value, Budget& budget) {
    if (is_undefined(value) || is_error(value)) return std::nullopt;
    if (const auto* text = value.get<std::string>()) return *text;
    if (const auto* time = value.get<AbsTime>()) return time_text(*time);
    if (const auto* time = value.get<RelTime>()) return time_text(*time);
    budget.spend_on_printing(value);
    return display(value);
}

}  // namespace grid::classad
