#pragma once

// The syntax tree. Private to this folder.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "job/classad/classad.hpp"

namespace grid::classad {

// Bounds a tree's height, and so the stack that any walk over it needs.
inline constexpr int max_nesting = 500;

enum class Op : std::uint8_t {
    logical_or,
    logical_and,
    bit_or,
    bit_xor,
    bit_and,
    equal,
    not_equal,
    is,
    isnt,
    less,
    less_equal,
    greater,
    greater_equal,
    shift_left,
    shift_right,
    shift_right_unsigned,
    plus,
    minus,
    times,
    divide,
    remainder,
    elvis,
    logical_not,
    bit_not,
};

struct OpSyntax {
    std::string_view spelling;
    int precedence;  // higher binds tighter; 0 for those that the grammar places itself
};

// In the order of Op.
inline constexpr std::array<OpSyntax, 24> op_syntax{{
    {"||", 1},  {"&&", 2}, {"|", 3},  {"^", 4},  {"&", 5},  {"==", 6}, {"!=", 6}, {"=?=", 6},
    {"=!=", 6}, {"<", 7},  {"<=", 7}, {">", 7},  {">=", 7}, {"<<", 8}, {">>", 8}, {">>>", 8},
    {"+", 9},   {"-", 9},  {"*", 10}, {"/", 10}, {"%", 10}, {"?:", 0}, {"!", 0},  {"~", 0},
}};

inline const OpSyntax& syntax(Op op) { return op_syntax[static_cast<std::size_t>(op)]; }

// The names that mean something when no attribute has them.
enum class Keyword : std::uint8_t { none, my, target, self, parent, root, current_time };
Keyword keyword_of(std::string_view name);

struct Function;

// Runs of operators are flat, so that a thousand terms make a wide tree and not a deep one.
struct Node {
    enum class Kind : std::uint8_t {
        literal,      // value, never a list or an ad
        name,         // name
        parentheses,  // ( operands[0] )
        unary,        // op operands[0]
        chain,        // operands of one precedence; each but the first follows its own `joiner`
        conditional,  // test, result, test, result, ..., otherwise
        fallback,     // operands[0] ? : operands[1], which binds as loosely as a conditional
        select,       // operands[0].name
        subscript,    // operands[0][operands[1]]
        call,         // name(operands)
        list,         // { operands }
        record,       // value, a Record
    };

    Kind kind = Kind::literal;
    Op op{};
    Op joiner{};
    Keyword keyword = Keyword::none;
    int height = 1;
    Value value;                         // also holds the name, in the kinds that have one
    const Function* function = nullptr;  // null if no function has the name
    std::vector<Node> operands;

    const std::string& name() const { return std::get<std::string>(value.held); }
    const Ad& record() const { return *std::get<Record>(value.held); }
    // MY or TARGET, which before a dot no attribute can hide.
    bool names_a_side() const {
        return kind == Kind::name && (keyword == Keyword::my || keyword == Keyword::target);
    }
};

// As string() and unparse() show them. Unlike text(), these round reals to 16 digits.
std::string display(const Value& value);
std::string display(const Node& node);

}  // namespace grid::classad
