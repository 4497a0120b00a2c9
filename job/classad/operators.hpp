#pragma once

#include <optional>

#include "job/classad/node.hpp"

namespace grid::classad {

inline Value error_value() { return {ErrorValue{}}; }
inline bool is_error(const Value& value) { return value.get<ErrorValue>() != nullptr; }
inline bool is_undefined(const Value& value) { return value.get<Undefined>() != nullptr; }

// A boolean for any number, undefined for undefined, and otherwise error.
Value truth_of(const Value& value);

Value apply_unary(Op op, const Value& operand);
// The result of &&, || or ?: if the left operand settles it.
std::optional<Value> short_circuit(Op op, const Value& left);
// For &&, || and ?:, only after short_circuit gave nothing.
Value apply_binary(Op op, const Value& left, const Value& right);

}  // namespace grid::classad
