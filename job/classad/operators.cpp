#include "job/classad/operators.hpp"

#include <strings.h>

#include <cmath>
#include <limits>

namespace grid::classad {
namespace {

// Integers wrap, as HTCondor's do; unsigned arithmetic makes that defined.
std::uint64_t bits(std::int64_t integer) { return static_cast<std::uint64_t>(integer); }
Value wrapped(std::uint64_t pattern) { return {static_cast<std::int64_t>(pattern)}; }

std::optional<std::int64_t> integer_or_boolean(const Value& value) {
    if (const auto* integer = value.get<std::int64_t>()) return *integer;
    if (const auto* truth = value.get<bool>()) return *truth ? 1 : 0;
    return std::nullopt;
}

template <class T>
Value ordered(Op op, T left, T right) {
    switch (op) {
        case Op::equal: return {left == right};
        case Op::not_equal: return {left != right};
        case Op::less: return {left < right};
        case Op::less_equal: return {left <= right};
        case Op::greater: return {left > right};
        case Op::greater_equal: return {left >= right};
        default: return error_value();
    }
}

Value on_integers(Op op, std::int64_t left, std::int64_t right) {
    using Limits = std::numeric_limits<std::int64_t>;
    switch (op) {
        case Op::plus: return wrapped(bits(left) + bits(right));
        case Op::minus: return wrapped(bits(left) - bits(right));
        case Op::times: return wrapped(bits(left) * bits(right));
        case Op::divide:
            if (right == 0) return error_value();
            return {left == Limits::min() && right == -1 ? Limits::max() : left / right};
        case Op::remainder:
            if (right == 0) return error_value();
            return {right == -1 ? 0 : left % right};
        default: return ordered(op, left, right);
    }
}

// HTCondor calls positive infinity an error, and lets negative infinity and NaN through.
Value real_result(double real) { return real == HUGE_VAL ? error_value() : Value{real}; }

Value on_reals(Op op, double left, double right) {
    switch (op) {
        case Op::plus: return real_result(left + right);
        case Op::minus: return real_result(left - right);
        case Op::times: return real_result(left * right);
        case Op::divide: return real_result(left / right);
        default: return ordered(op, left, right);
    }
}

std::optional<Value> on_bits(Op op, std::int64_t left, std::int64_t right) {
    const std::uint64_t distance = bits(right) % 64;
    switch (op) {
        case Op::bit_or: return Value{left | right};
        case Op::bit_xor: return Value{left ^ right};
        case Op::bit_and: return Value{left & right};
        case Op::shift_left: return wrapped(bits(left) << distance);
        case Op::shift_right: return Value{left < 0 && right >= 64 ? -1 : left >> distance};
        case Op::shift_right_unsigned: return wrapped(bits(left) >> distance);
        default: return std::nullopt;
    }
}

// A comparison stays as it is, and a finite number of seconds becomes an interval.
Value as_interval(const Value& result) {
    if (result.get<bool>()) return result;
    const auto seconds = result.number();
    return seconds && std::isfinite(*seconds) ? Value{RelTime{*seconds}} : error_value();
}

Value shifted(Op op, AbsTime time, RelTime by) {
    constexpr double bound = 0x1p63;
    if (!(std::fabs(by.seconds) < bound)) return error_value();
    const Value seconds = on_integers(op, time.seconds, static_cast<std::int64_t>(by.seconds));
    return {AbsTime{*seconds.get<std::int64_t>(), time.offset}};
}

Value on_times(Op op, const Value& left, const Value& right) {
    const auto* instant = left.get<AbsTime>();
    const auto* interval = left.get<RelTime>();
    if (op == Op::times || op == Op::divide) {
        if (interval && right.number()) return as_interval(on_reals(op, interval->seconds, *right.number()));
        return op == Op::times && left.number() && right.get<RelTime>() ? on_times(op, right, left)
                                                                        : error_value();
    }
    if (const auto* other = right.get<RelTime>()) {
        if (interval) return as_interval(on_reals(op, interval->seconds, other->seconds));
        if (instant && (op == Op::plus || op == Op::minus)) return shifted(op, *instant, *other);
    } else if (const auto* other = right.get<AbsTime>()) {
        if (op == Op::plus) return interval ? shifted(op, *other, *interval) : error_value();
        if (instant && op != Op::remainder)
            return as_interval(on_integers(op, instant->seconds, other->seconds));
    }
    return error_value();
}

Value identical(const Value& left, const Value& right) {
    if (left.held.index() != right.held.index()) return {false};
    if (left.get<List>() || left.get<Record>()) return error_value();
    if (const auto* text = left.get<std::string>()) return {*text == *right.get<std::string>()};
    if (const auto* real = left.get<double>()) return {*real == *right.get<double>()};
    if (const auto* time = left.get<AbsTime>()) return {*time == *right.get<AbsTime>()};
    if (left.get<RelTime>()) return on_times(Op::equal, left, right);
    return {integer_or_boolean(left) == integer_or_boolean(right)};
}

// The left operand is undefined, or the boolean that leaves the answer to the right one.
Value logical(bool deciding, const Value& left, const Value& right) {
    Value result = truth_of(right);
    const auto* truth = result.get<bool>();
    if (truth && *truth != deciding && is_undefined(left)) return {};
    return result;
}

Value strict(Op op, const Value& left, const Value& right) {
    if (is_error(left) || is_error(right)) return error_value();
    if (is_undefined(left) || is_undefined(right)) return {};
    if (left.get<std::string>() && right.get<std::string>()) {
        return ordered(op, strcasecmp(left.get<std::string>()->c_str(), right.get<std::string>()->c_str()),
                       0);
    }
    if (left.get<std::int64_t>() && right.get<std::int64_t>()) {
        if (auto result = on_bits(op, *left.get<std::int64_t>(), *right.get<std::int64_t>())) return *result;
    }
    if (const auto a = integer_or_boolean(left), b = integer_or_boolean(right); a && b) {
        return on_integers(op, *a, *b);
    }
    if (const auto a = left.number(), b = right.number(); a && b) return on_reals(op, *a, *b);
    return on_times(op, left, right);
}

}  // namespace

Value truth_of(const Value& value) {
    if (const auto number = value.number()) return {*number != 0};
    return is_undefined(value) ? Value{} : error_value();
}

Value apply_unary(Op op, const Value& operand) {
    if (is_undefined(operand)) return {};
    if (op == Op::logical_not) return operand.number() ? Value{!operand.is_true()} : error_value();
    if (const auto* integer = operand.get<std::int64_t>()) {
        if (op == Op::bit_not) return {~*integer};
        return op == Op::minus ? wrapped(0 - bits(*integer)) : operand;
    }
    if (const auto* time = operand.get<RelTime>()) return as_interval(apply_unary(op, {time->seconds}));
    const auto* real = operand.get<double>();
    if (!real || op == Op::bit_not) return error_value();
    return {op == Op::minus ? -*real : *real};
}

std::optional<Value> short_circuit(Op op, const Value& left) {
    if (is_undefined(left)) return std::nullopt;
    if (op == Op::elvis) return left;
    if (op != Op::logical_and && op != Op::logical_or) return std::nullopt;
    const auto number = left.number();
    if (!number) return error_value();
    const bool deciding = op == Op::logical_or;
    if ((*number != 0) == deciding) return Value{deciding};
    return std::nullopt;
}

Value apply_binary(Op op, const Value& left, const Value& right) {
    switch (op) {
        case Op::elvis: return right;
        case Op::logical_or: return logical(true, left, right);
        case Op::logical_and: return logical(false, left, right);
        case Op::is: return identical(left, right);
        case Op::isnt: return apply_unary(Op::logical_not, identical(left, right));
        default: return strict(op, left, right);
    }
}

}  // namespace grid::classad
