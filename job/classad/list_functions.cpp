#include "job/classad/functions.hpp"

namespace grid::classad {
namespace {

Value size_of(const Call& call) {
    if (const auto* text = call[0].get<std::string>()) return {std::ssize(*text)};
    if (const auto* list = call[0].get<List>()) return {std::ssize(**list)};
    if (const auto* ad = call[0].get<Record>()) return {std::ssize(**ad)};
    return call.any_undefined() ? Value{} : error_value();
}

// Combines the numbers in a list, and skips its undefined items.
Value fold(const Value& list, Value if_none, Value (*combine)(const Value&, const Value&)) {
    if (!list.get<List>()) return is_undefined(list) ? Value{} : error_value();
    std::optional<Value> result;
    for (const Value& item : **list.get<List>()) {
        if (is_undefined(item)) continue;
        if (!item.number()) return error_value();
        result = result ? combine(*result, item) : item;
    }
    return result.value_or(std::move(if_none));
}

Value sum(const Call& call) {
    return fold(call[0], {0}, [](const Value& a, const Value& b) { return apply_binary(Op::plus, a, b); });
}

Value average(const Call& call) {
    Value total = sum(call);
    if (!total.number()) return total;
    const auto& items = **call[0].get<List>();
    const auto count = std::ssize(items) - std::ranges::count_if(items, is_undefined);
    return count == 0 ? total : apply_binary(Op::divide, total, {static_cast<double>(count)});
}

// One real makes the result real.
template <Op beats>
Value extreme(const Call& call) {
    return fold(call[0], {}, [](const Value& best, const Value& item) {
        const Value& winner = apply_binary(beats, item, best).is_true() ? item : best;
        return best.get<double>() || item.get<double>() ? Value{*winner.number()}
                                                        : Value{*to_integer(winner)};
    });
}

template <Op op>
Value member(const Call& call) {
    if (is_undefined(call[1]) || (op == Op::equal && is_undefined(call[0]))) return {};
    const auto* list = call[1].get<List>();
    if (!list || call[0].get<List>() || call[0].get<Record>()) return error_value();
    if (op == Op::equal && is_error(call[0])) return error_value();
    return {std::ranges::any_of(
        **list, [&](const Value& item) { return apply_binary(op, item, call[0]).is_true(); })};
}

std::optional<Op> comparison_named(std::string_view name) {
    if (name == "is") return Op::is;
    if (name == "isnt") return Op::isnt;
    for (const Op op : {Op::less, Op::less_equal, Op::equal, Op::not_equal, Op::greater, Op::greater_equal}) {
        if (name == syntax(op).spelling) return op;
    }
    return std::nullopt;
}

template <bool all>
Value compare_items(const Call& call) {
    if (is_undefined(call[0])) return {};
    const auto op = comparison_named(call.string(0));
    if (!op) return error_value();
    if (!call[1].get<List>()) return is_undefined(call[1]) ? Value{} : error_value();
    for (const Value& item : **call[1].get<List>()) {
        const Value result = apply_binary(*op, item, call[2]);
        if (is_error(result)) return error_value();
        if (is_undefined(result)) return {false};
        if (result.is_true() != all) return {!all};
    }
    return {all};
}

constexpr auto list_table = std::to_array<Function>({
    {"size", 1, 1, size_of},
    {"sum", 1, 1, sum},
    {"avg", 1, 1, average},
    {"min", 1, 1, extreme<Op::less>},
    {"max", 1, 1, extreme<Op::greater>},
    {"member", 2, 2, member<Op::equal>},
    {"identicalMember", 2, 2, member<Op::is>},
    {"anyCompare", 3, 3, compare_items<false>},
    {"allCompare", 3, 3, compare_items<true>},
});

}  // namespace

std::span<const Function> list_functions() { return list_table; }

}  // namespace grid::classad
