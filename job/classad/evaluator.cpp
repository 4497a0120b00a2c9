#include "job/classad/evaluator.hpp"

#include "job/classad/functions.hpp"
#include "job/classad/operators.hpp"

namespace grid::classad {
namespace {

using Kind = Node::Kind;

// Ends an attribute that refers to itself, within about 1 MiB of stack.
constexpr int max_depth = 2 * max_nesting;
// Copying an attribute allocates, which takes as long as several steps.
constexpr std::size_t steps_per_copied_attribute = 4;

}  // namespace

void Budget::spend_on_printing(const Value& value) {
    if (value.get<Record>()) spend_steps(display(value).size());
    if (const auto* list = value.get<List>()) {
        for (const Value& item : **list) spend_on_printing(item);
    }
}

Evaluator::Evaluator(const Ad& my, const Context& context)
    : my_{&my, nullptr, context.target ? &target_ : nullptr},
      target_{context.target, nullptr, &my_},
      unix_time_(context.unix_time),
      random_state_(context.seed) {}

Value Evaluator::evaluate(const Node& node, const Scope& scope) {
    budget_.spend_steps(1);
    if (++depth_ > max_depth) throw OverBudget{};
    Value value = dispatch(node, scope);
    --depth_;
    return value;
}

Value Evaluator::dispatch(const Node& node, const Scope& scope) {
    switch (node.kind) {
        case Kind::literal: return copy(node.value);
        case Kind::name: return name(node, scope);
        case Kind::parentheses: return evaluate(node.operands[0], scope);
        case Kind::unary: return apply_unary(node.op, evaluate(node.operands[0], scope));
        case Kind::chain: return chain(node, scope);
        case Kind::conditional: return conditional(node, scope);
        case Kind::select: return select(node, scope);
        case Kind::subscript: return subscript(node, scope);
        case Kind::call: return call(node, scope);
        case Kind::list: return list_value(operands(node, scope));
        case Kind::record: return record({&node.record(), &scope});
        case Kind::fallback: break;
    }
    Value first = evaluate(node.operands[0], scope);
    return is_undefined(first) ? evaluate(node.operands[1], scope) : first;
}

Value Evaluator::chain(const Node& node, const Scope& scope) {
    Value value = evaluate(node.operands[0], scope);
    for (const Node& operand : std::span(node.operands).subspan(1)) {
        // An operator that short-circuits has its chain to itself, so the rest cannot matter.
        if (auto settled = short_circuit(operand.joiner, value)) return std::move(*settled);
        value = apply_binary(operand.joiner, value, evaluate(operand, scope));
    }
    return value;
}

Value Evaluator::conditional(const Node& node, const Scope& scope) {
    for (std::size_t i = 0; i + 1 < node.operands.size(); i += 2) {
        Value test = truth_of(evaluate(node.operands[i], scope));
        if (!test.get<bool>()) return test;
        if (test.is_true()) return evaluate(node.operands[i + 1], scope);
    }
    return evaluate(node.operands.back(), scope);
}

Value Evaluator::name(const Node& node, const Scope& scope) {
    const Definition found = definition(node, scope);
    return found.node ? evaluate(*found.node, *found.scope) : built_in(node.keyword, scope);
}

Value Evaluator::select(const Node& node, const Scope& scope) {
    const Node& from = node.operands[0];
    if (!from.names_a_side()) return select_from(evaluate(from, scope), node);
    const Scope* side = scope_named(from.keyword, scope);
    return side ? attribute(node, *side) : Value{};
}

Value Evaluator::select_from(const Value& from, const Node& node) {
    budget_.spend_steps(1);
    if (const auto* ad = from.get<Record>()) return attribute(node, scope_of(*ad));
    const auto* list = from.get<List>();
    if (!list) return is_undefined(from) ? Value{} : error_value();
    std::vector<Value> items;
    items.reserve((*list)->size());
    for (const Value& item : **list)
        items.push_back(item.get<List>() ? error_value() : select_from(item, node));
    return list_value(std::move(items));
}

Value Evaluator::subscript(const Node& node, const Scope& scope) {
    const Value from = evaluate(node.operands[0], scope);
    const Value index = evaluate(node.operands[1], scope);
    if (is_error(from) || is_error(index)) return error_value();
    if (is_undefined(from) || is_undefined(index)) return {};
    if (from.get<Record>() && index.get<std::string>()) {
        const Scope& inside = scope_of(*from.get<Record>());
        const Expr* expr = inside.ad->find(*index.get<std::string>());
        return expr ? evaluate(expr->root(), inside) : Value{};
    }
    const auto* list = from.get<List>();
    const auto* position = index.get<std::int64_t>();
    if (!list || !position || *position < 0 || *position >= std::ssize(**list)) return error_value();
    return copy((**list)[static_cast<std::size_t>(*position)]);
}

Value Evaluator::call(const Node& node, const Scope& scope) {
    const Function* function = node.function;
    const std::size_t count = node.operands.size();
    if (!function || count < function->least || count > function->most) return error_value();
    Call call{*this, scope, node.operands};
    if (function->arguments == Function::Arguments::evaluated) call.values = operands(node, scope);
    Value result = function->run(call);
    if (const auto* text = result.get<std::string>()) budget_.spend_bytes(text->size());
    return result;
}

std::vector<Value> Evaluator::operands(const Node& node, const Scope& scope) {
    std::vector<Value> values;
    budget_.spend_steps(1);
    values.reserve(node.operands.size());
    for (const Node& operand : node.operands) values.push_back(evaluate(operand, scope));
    return values;
}

Evaluator::Definition Evaluator::find(std::string_view name, const Scope& scope) {
    for (const Scope* place = &scope; place; place = place->parent) {
        budget_.spend_bytes(name.size() + 1);
        if (const Expr* expr = place->ad->find(name)) return {&expr->root(), place};
    }
    return {};
}

Evaluator::Definition Evaluator::definition(const Node& reference, const Scope& scope) {
    if (reference.kind == Kind::name) {
        const Definition found = find(reference.name(), scope);
        return found.node || !scope.fallback ? found : find(reference.name(), *scope.fallback);
    }
    if (reference.kind != Kind::select) return {};
    const Node& from = reference.operands[0];
    if (from.names_a_side()) {
        const Scope* side = scope_named(from.keyword, scope);
        return side ? find(reference.name(), *side) : Definition{};
    }
    const Value ad = evaluate(from, scope);
    return ad.get<Record>() ? find(reference.name(), scope_of(*ad.get<Record>())) : Definition{};
}

// Without the fallback, which only a bare name has.
Value Evaluator::attribute(const Node& reference, const Scope& scope) {
    const Definition found = find(reference.name(), scope);
    return found.node ? evaluate(*found.node, *found.scope) : built_in(reference.keyword, scope);
}

Value Evaluator::built_in(Keyword keyword, const Scope& scope) {
    if (keyword == Keyword::current_time) return {unix_time_};
    const Scope* named = scope_named(keyword, scope);
    return named ? record(*named) : Value{};
}

Value Evaluator::evaluate_within(const Node& node, const Record& ad) {
    const Scope& inside = scope_of(ad);
    const Value widened = record({inside.ad, inside.parent, outermost(inside).fallback});
    return evaluate(node, scope_of(*widened.get<Record>()));
}

const Scope* Evaluator::scope_named(Keyword keyword, const Scope& scope) {
    switch (keyword) {
        case Keyword::my:
        case Keyword::self: return &scope;
        case Keyword::target: return outermost(scope).fallback;
        case Keyword::parent: return scope.parent;
        case Keyword::root: return &outermost(scope);
        default: return nullptr;
    }
}

const Scope& Evaluator::outermost(const Scope& scope) {
    const Scope* top = &scope;
    for (; top->parent; top = top->parent) budget_.spend_bytes(1);
    return *top;
}

// A copy, so that the value may outlive the ads, and so that its address identifies its scope.
Value Evaluator::record(const Scope& scope) {
    budget_.spend_steps((scope.ad->size() + 1) * steps_per_copied_attribute);
    for (const auto& [name, expr] : *scope.ad) budget_.spend_bytes(name.size());
    Record ad = std::make_shared<const Ad>(*scope.ad);
    records_.emplace(ad, Scope{ad.get(), scope.parent, scope.fallback});
    return {std::move(ad)};
}

Value Evaluator::copy(const Value& value) {
    if (const auto* text = value.get<std::string>()) budget_.spend_bytes(text->size());
    return value;
}

// SplitMix64, which unlike the standard's generators costs nothing to seed and mixes small seeds well.
std::uint64_t Evaluator::next_random() {
    std::uint64_t mixed = random_state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
}

Value evaluate(const Expr& expr, const Ad& my, const Context& context) {
    if (expr.root().kind == Kind::literal) return expr.root().value;
    try {
        Evaluator evaluator(my, context);
        Value result = evaluator.evaluate(expr.root());
        if (result.get<List>()) evaluator.budget().spend_on_printing(result);  // the caller may print it
        return result;
    } catch (const OverBudget&) {
        return error_value();
    }
}

Value evaluate_attribute(std::string_view name, const Ad& my, const Context& context) {
    const Expr* expr = my.find(name);
    return expr ? evaluate(*expr, my, context) : Value{};
}

}  // namespace grid::classad
