#include <cmath>
#include <span>
#include <utility>

#include "job/classad/node.hpp"

namespace grid::classad {
namespace {

using Kind = Node::Kind;

void append_quoted(std::string& out, std::string_view text, char mark, bool plain_backslash = false) {
    out += mark;
    for (const char c : text) {
        const auto byte = static_cast<unsigned char>(c);
        if (c == mark || (c == '\\' && !plain_backslash)) {
            out += {'\\', c};
        } else if (c >= '\a' && c <= '\r') {
            out += {'\\', "abtnvfr"[c - '\a']};
        } else if (byte < 0x20 || byte == 0x7f) {
            out += fmt::format("\\{:03o}", byte);
        } else {
            out += c;
        }
    }
    out += mark;
}

// Spacing follows HTCondor's, which programs can see through string() and unparse().
class Printer {
public:
    enum class Style { source, submit, display };

    template <class T>
    static std::string text(const T& subject, Style style) {
        Printer printer(style);
        printer.print(subject);
        return std::move(printer.out_);
    }

private:
    explicit Printer(Style style) : style_(style) {}

    void print(const Value& value) {
        std::visit([this](const auto& held) { print_held(held); }, value.held);
    }
    void print_held(Undefined) { out_ += "undefined"; }
    void print_held(ErrorValue) { out_ += "error"; }
    void print_held(bool truth) { out_ += truth ? "true" : "false"; }
    void print_held(std::int64_t integer) { out_ += std::to_string(integer); }
    void print_held(const std::string& text) { append_quoted(out_, text, '"', style_ == Style::submit); }
    void print_held(const List& list) { print_items("{ ", *list, " }"); }

    void print_held(AbsTime time) { out_ += fmt::format("absTime({},{})", time.seconds, time.offset); }
    void print_held(RelTime time) { print_items("relTime(", std::array{Value{time.seconds}}, ")"); }

    void print_held(double real) {
        if (std::isnan(real)) {
            out_ += "real(\"NaN\")";
        } else if (std::isinf(real)) {
            out_ += real < 0 ? "real(\"-INF\")" : "real(\"INF\")";
        } else if (style_ == Style::display && real != 0) {
            out_ += fmt::format("{:.15E}", real);
        } else {
            const std::string shortest = fmt::format("{}", real);
            out_ += shortest;
            if (shortest.find_first_of(".e") == std::string::npos) out_ += ".0";
        }
    }

    void print_held(const Record& record) {
        out_ += "[ ";
        std::string_view separator;
        for (const auto& [name, expr] : *record) {
            out_ += std::exchange(separator, "; ");
            print_name(name);
            print(" = ", expr.root());
        }
        out_ += " ]";
    }

    void print(const Node& node) {
        const auto& operands = node.operands;
        switch (node.kind) {
            case Kind::literal:
            case Kind::record: return print(node.value);
            case Kind::name: return print_name(node.name());
            case Kind::parentheses: return print_items("(", operands, ")");
            case Kind::list: return print_items("{ ", operands, " }");
            case Kind::chain: return print_chain(operands);
            case Kind::conditional: return print_conditional(operands);
            case Kind::unary: return print_unary(node);
            case Kind::fallback: print(operands[0]); return print(" ? : ", operands[1]);
            case Kind::subscript:
                print(operands[0]);
                return print_items("[", std::span(&operands[1], 1), "]");
            case Kind::call: print_name(node.name()); return print_items("(", operands, ")");
            case Kind::select:
                print(operands[0]);
                // Not a decimal point. An infinite number prints as a call, which needs no space.
                out_ += operands[0].value.number() && out_.back() != ')' ? " ." : ".";
                return print_name(node.name());
        }
    }

    void print(std::string_view prefix, const Node& node) {
        out_ += prefix;
        print(node);
    }

    void print_unary(const Node& node) {
        if (style_ == Style::display) out_ += ' ';
        const std::size_t start = out_.size();
        print(syntax(node.op).spelling, node.operands[0]);
        // "-0" would be read back as one number, which has no sign.
        const std::string_view printed = std::string_view(out_).substr(start);
        if (style_ != Style::display && printed.starts_with("-0") && !printed.starts_with("-0."))
            out_.insert(start + 1, " ");
    }

    void print_chain(std::span<const Node> operands) {
        print(operands[0]);
        for (const Node& operand : operands.subspan(1)) {
            out_ += ' ';
            out_ += spelling(operand.joiner);
            print(" ", operand);
        }
    }

    std::string_view spelling(Op op) const {
        if (style_ == Style::display && op == Op::is) return "is";
        if (style_ == Style::display && op == Op::isnt) return "isnt";
        return syntax(op).spelling;
    }

    void print_conditional(std::span<const Node> operands) {
        print(operands[0]);
        for (std::size_t i = 1; i < operands.size(); ++i) print(i % 2 == 1 ? " ? " : " : ", operands[i]);
    }

    template <class Items>
    void print_items(std::string_view opener, const Items& items, std::string_view closer) {
        out_ += opener;
        std::string_view separator;
        for (const auto& item : items) {
            out_ += std::exchange(separator, ",");
            print(item);
        }
        out_ += closer;
    }

    void print_name(std::string_view name) {
        if (is_attribute_name(name)) {
            out_ += name;
        } else {
            append_quoted(out_, name, '\'');
        }
    }

    Style style_;
    std::string out_;
};

}  // namespace

std::string quote(std::string_view text) {
    std::string out;
    out.reserve(text.size() + 2);
    append_quoted(out, text, '"');
    return out;
}

std::string Value::text() const { return Printer::text(*this, Printer::Style::source); }
std::string Expr::text() const { return Printer::text(*root_, Printer::Style::source); }
std::string Expr::submit_text() const { return Printer::text(*root_, Printer::Style::submit); }
std::string display(const Value& value) { return Printer::text(value, Printer::Style::display); }
std::string display(const Node& node) { return Printer::text(node, Printer::Style::display); }

}  // namespace grid::classad
