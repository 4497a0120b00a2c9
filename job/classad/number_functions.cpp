#include <cmath>
#include <cstdlib>

#include "job/classad/functions.hpp"

namespace grid::classad {
namespace {

// Out of range it is the least integer, as HTCondor gets from an x86 processor.
std::int64_t truncated(double real) {
    constexpr double bound = 0x1p63;
    return real > -bound && real < bound ? static_cast<std::int64_t>(real)
                                         : std::numeric_limits<std::int64_t>::min();
}

template <auto convert>
Value converted(const Call& call) {
    if (call.any_undefined()) return {};
    const auto result = convert(call[0]);
    return result ? Value{*result} : error_value();
}

Value to_boolean(const Call& call) {
    if (const auto* time = call[0].get<RelTime>()) return {time->seconds != 0};
    if (!call.all_strings()) return truth_of(call[0]);
    if (same_ignoring_case(call.string(0), "true")) return {true};
    if (same_ignoring_case(call.string(0), "false")) return {false};
    return {};
}

Value rounded(const Value& value, double (*round)(double)) {
    if (value.get<std::int64_t>()) return value;
    const auto real = to_real(value);
    return real ? Value{truncated(round(*real))} : error_value();
}

Value ceiling(const Call& call) {
    return rounded(call[0], [](double real) { return std::ceil(real); });
}
Value floor(const Call& call) {
    return rounded(call[0], [](double real) { return std::floor(real); });
}
Value round_to_even(const Call& call) {
    return rounded(call[0], [](double real) { return std::rint(real); });
}

Value power(const Call& call) {
    const auto base = to_real(call[0]);
    const auto exponent = to_real(call[1]);
    if (!base || !exponent) return error_value();
    const double result = std::pow(*base, *exponent);
    const bool whole = call[0].get<std::int64_t>() && call[1].get<std::int64_t>() && *exponent >= 0;
    return whole ? Value{truncated(std::round(result))} : Value{result};
}

Value next_multiple(const Value& value, const Value& step) {
    const auto size = to_real(step);
    if (!size) return error_value();
    constexpr double negligible = 1e-8;  // HTCondor's
    if (std::fabs(*size) <= negligible) return value;
    const auto* whole = value.get<std::int64_t>();
    const auto* whole_step = step.get<std::int64_t>();
    if (!whole || !whole_step || *whole_step < 0) {
        const double result = std::ceil(*to_real(value) / *size) * *size;
        return whole && whole_step ? Value{truncated(result)} : Value{result};
    }
    const std::int64_t steps = *whole / *whole_step + (*whole % *whole_step > 0 ? 1 : 0);
    return apply_binary(Op::times, {steps}, step);
}

// With a list: its first item that is large enough, or else a multiple of its last.
Value quantize(const Call& call) {
    const auto wanted = to_real(call[0]);
    if (!wanted) return error_value();
    if (!call[1].get<List>()) return next_multiple(call[0], call[1]);
    const auto& steps = **call[1].get<List>();
    for (const Value& step : steps) {
        const auto size = to_real(step);
        if (!size) return error_value();
        if (*size >= *wanted) return step;
    }
    return steps.empty() ? call[0] : next_multiple(call[0], steps.back());
}

Value random(const Call& call) {
    const Value bound = call.size() == 0 ? Value{1.0} : call[0];
    if (bound.get<bool>() || !(bound.number().value_or(0) > 0)) return error_value();
    const std::uint64_t drawn = call.evaluator.next_random();
    if (const auto* integer = bound.get<std::int64_t>()) {
        return {static_cast<std::int64_t>(drawn % static_cast<std::uint64_t>(*integer))};
    }
    return {static_cast<double>(drawn >> 11) * 0x1p-53 * *bound.number()};  // a double holds 53 bits
}

constexpr auto number_table = std::to_array<Function>({
    {"int", 1, 1, converted<to_integer>},
    {"real", 1, 1, converted<to_real>},
    {"bool", 1, 1, to_boolean},
    {"floor", 1, 1, floor},
    {"ceiling", 1, 1, ceiling},
    {"ceil", 1, 1, ceiling},
    {"round", 1, 1, round_to_even},
    {"pow", 2, 2, power},
    {"quantize", 2, 2, quantize},
    {"random", 0, 1, random, Function::Reads::time_or_chance},
});

}  // namespace

std::span<const Function> number_functions() { return number_table; }

std::optional<double> to_real(const Value& value) {
    if (const auto* time = value.get<AbsTime>()) return static_cast<double>(time->seconds);
    if (const auto* time = value.get<RelTime>()) return time->seconds;
    const auto* text = value.get<std::string>();
    if (!text) return value.number();
    char* end = nullptr;
    const double real = std::strtod(text->c_str(), &end);
    if (end == text->c_str()) return std::nullopt;
    return real;
}

std::optional<std::int64_t> to_integer(const Value& value) {
    if (const auto* integer = value.get<std::int64_t>()) return *integer;
    const auto real = to_real(value);
    if (!real) return std::nullopt;
    return truncated(*real);
}

}  // namespace grid::classad
