#pragma once

// What the built-in functions share. Each *_functions.cpp ends with the table of its own.

#include <algorithm>
#include <limits>
#include <span>

#include "job/classad/evaluator.hpp"
#include "job/classad/operators.hpp"

namespace grid::classad {

struct Call {
    Evaluator& evaluator;
    const Scope& scope;
    std::span<const Node> nodes;
    std::vector<Value> values;  // empty if the function takes its arguments as written

    std::size_t size() const { return nodes.size(); }
    const Value& operator[](std::size_t index) const { return values[index]; }
    Budget& budget() const { return evaluator.budget(); }

    bool any_undefined() const { return std::ranges::any_of(values, is_undefined); }
    // What a function of strings gives when an argument is not one.
    Value failure() const {
        return any_undefined() && std::ranges::none_of(values, is_error) ? Value{} : error_value();
    }
    // Whether the arguments from `first` on are strings.
    bool all_strings(std::size_t first = 0) const {
        return std::ranges::all_of(std::span(values).subspan(first),
                                   [](const Value& value) { return value.get<std::string>() != nullptr; });
    }
    // `otherwise` if the argument is absent or not a string.
    std::string_view string(std::size_t index, std::string_view otherwise = {}) const {
        const auto* text = index < values.size() ? values[index].get<std::string>() : nullptr;
        return text ? *text : otherwise;
    }
};

struct Function {
    enum class Arguments { evaluated, as_written };
    enum class Reads { arguments, any_attribute, time_or_chance };
    static constexpr std::size_t many = std::numeric_limits<std::size_t>::max();

    std::string_view name;
    std::size_t least;  // arguments; any other count is an error
    std::size_t most;
    Value (*run)(const Call&);
    Reads reads = Reads::arguments;
    Arguments arguments = Arguments::evaluated;
};

// Ignores letter case. Null if there is none.
const Function* find_function(std::string_view name);

std::span<const Function> core_functions();
std::span<const Function> number_functions();
std::span<const Function> string_functions();
std::span<const Function> list_functions();
std::span<const Function> string_list_functions();
std::span<const Function> regex_functions();
std::span<const Function> time_functions();
std::span<const Function> argument_functions();

inline Value list_value(std::vector<Value> items) {
    return {std::make_shared<const std::vector<Value>>(std::move(items))};
}

// As string() converts. Nothing for undefined and error.
std::optional<std::string> to_text(const Value& value, Budget& budget);
std::string time_text(AbsTime time);
std::string time_text(RelTime time);
// As real() converts: a number, a time's seconds, or the number that a string starts with.
std::optional<double> to_real(const Value& value);
// As int() converts.
std::optional<std::int64_t> to_integer(const Value& value);

// The non-empty, trimmed items of the string list in argument `index`, split at the characters of argument
// `delimiters`, or else at commas and spaces.
std::vector<std::string_view> string_list(const Call& call, std::size_t index, std::size_t delimiters);

}  // namespace grid::classad
