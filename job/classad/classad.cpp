#include "job/classad/classad.hpp"

#include <set>

#include "job/classad/functions.hpp"
#include "job/classad/operators.hpp"

namespace grid::classad {
namespace {

using Kind = Node::Kind;

Node node_of(Value value) {
    if (const auto* list = value.get<List>()) {
        Node node{.kind = Kind::list};
        for (const Value& item : **list) node.operands.push_back(node_of(item));
        return node;
    }
    const Kind kind = value.get<Record>() ? Kind::record : Kind::literal;
    return {.kind = kind, .value = std::move(value)};
}

// Errs on the side of listing too much.
class ReferenceFinder {
public:
    Expr::References find(const Node& root) {
        visit(root);
        found_.names.assign(own_.begin(), own_.end());
        found_.target_names.assign(theirs_.begin(), theirs_.end());
        return std::move(found_);
    }

private:
    void visit(const Node& node) {
        if (node.kind == Kind::name || node.kind == Kind::select) {
            note_name(node);
            if (node.kind == Kind::select && node.operands[0].names_a_side()) return;
        } else if (node.kind == Kind::call && node.function) {
            found_.unbounded |= node.function->reads == Function::Reads::any_attribute;
            found_.changeable |= node.function->reads == Function::Reads::time_or_chance;
        } else if (node.kind == Kind::record) {
            for (const auto& [name, expr] : node.record()) visit(expr.root());
        }
        for (const Node& operand : node.operands) visit(operand);
    }

    void note_name(const Node& node) {
        const Keyword side = node.kind == Kind::select && node.operands[0].names_a_side()
                                 ? node.operands[0].keyword
                                 : Keyword::none;
        if (side != Keyword::target) own_.insert(node.name());
        if (side != Keyword::my) theirs_.insert(node.name());
        if (node.keyword == Keyword::current_time) {
            found_.changeable = true;
        } else if (node.keyword != Keyword::none) {
            found_.unbounded = true;  // a whole ad, used as a value
        }
    }

    std::set<std::string_view, LessIgnoringCase> own_;
    std::set<std::string_view, LessIgnoringCase> theirs_;
    Expr::References found_;
};

}  // namespace

bool Value::is_true() const { return number().value_or(0) != 0; }

std::optional<double> Value::number() const {
    if (const auto* integer = get<std::int64_t>()) return static_cast<double>(*integer);
    if (const auto* real = get<double>()) return *real;
    if (const auto* truth = get<bool>()) return *truth ? 1 : 0;
    return std::nullopt;
}

std::string_view Value::type_name() const {
    static constexpr std::array<std::string_view, std::variant_size_v<decltype(held)>> names{
        "undefined", "error", "boolean", "integer", "real",
        "string",    "list",  "classad", "abstime", "reltime"};
    return names[held.index()];
}

Expr Expr::literal(Value value) { return Expr(std::make_shared<const Node>(node_of(std::move(value)))); }

std::optional<Value> Expr::as_literal() const {
    if (root_->kind == Kind::literal) return root_->value;
    if (root_->kind != Kind::unary || (root_->op != Op::minus && root_->op != Op::plus)) return std::nullopt;
    const Value& operand = root_->operands[0].value;
    if (!operand.get<std::int64_t>() && !operand.get<double>()) return std::nullopt;
    return apply_unary(root_->op, operand);
}

std::vector<Expr> Expr::clauses() const {
    const Node* node = root_.get();
    while (node->kind == Kind::parentheses) node = node->operands.data();
    if (node->kind != Kind::chain || node->operands[1].joiner != Op::logical_and) return {*this};
    std::vector<Expr> result;
    result.reserve(node->operands.size());
    for (const Node& operand : node->operands) {
        result.emplace_back(std::shared_ptr<const Node>(root_, &operand));
    }
    return result;
}

Expr::References Expr::references() const { return ReferenceFinder().find(*root_); }

}  // namespace grid::classad
