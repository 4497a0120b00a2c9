#include <algorithm>

#include "job/classad/functions.hpp"
#include "job/classad/lexer.hpp"

namespace grid::classad {
namespace {

using Kind = Node::Kind;

// Recursive descent, from the loosest construct to the tightest.
class Parser {
public:
    explicit Parser(std::string_view source) : lexer_(source) {}

    Node whole_expression() {
        Node node = expression();
        expect_end();
        return node;
    }

    Ad whole_ad() {
        if (!take('[')) unexpected("'['", "write an ad as [name = value; name = value]");
        Ad ad = attributes();
        expect_end();
        return ad;
    }

private:
    // Counts one level of the parser's own recursion.
    class Level {
    public:
        explicit Level(Parser& parser) : depth_(parser.depth_) { parser.check_nesting(++depth_); }
        ~Level() { --depth_; }

    private:
        int& depth_;
    };

    Node expression() {
        const Level level(*this);
        Node test = binary(1);
        if (!at('?')) return test;
        Node node{.kind = Kind::conditional};
        while (take('?')) {
            if (take(':')) {
                test = wrap(Kind::fallback, std::move(test));
                adopt(test, expression());
                break;
            }
            adopt(node, std::move(test));
            adopt(node, expression());
            if (!take(':')) unexpected("':'", "write a choice as test ? this : that");
            test = binary(1);
        }
        if (node.operands.empty()) return test;
        adopt(node, std::move(test));
        return node;
    }

    Node binary(int least_precedence) {
        Node node = unary();
        while (precedence() >= least_precedence) {
            const Level level(*this);
            node = wrap(Kind::chain, std::move(node));
            for (const int run = precedence(); precedence() == run;) {
                const Op op = take_op();
                adopt(node, binary(run + 1)).joiner = op;
            }
        }
        return node;
    }

    Node unary() {
        if (!at(Op::minus) && !at(Op::plus) && !at(Op::logical_not) && !at(Op::bit_not)) return elvis();
        const Level level(*this);
        Node node{.kind = Kind::unary, .op = take_op()};
        adopt(node, unary());
        return node;
    }

    // HTCondor binds ?: tighter than any other operator.
    Node elvis() {
        Node node = postfix();
        if (at(Op::elvis)) node = wrap(Kind::chain, std::move(node));
        while (at(Op::elvis)) {
            lexer_.advance();
            adopt(node, postfix()).joiner = Op::elvis;
        }
        return node;
    }

    Node postfix() {
        Node node = primary();
        while (true) {
            if (take('.')) {
                node = selection(std::move(node));
            } else if (take('[')) {
                node = wrap(Kind::subscript, std::move(node));
                adopt(node, expression());
                expect(']');
            } else {
                return node;
            }
        }
    }

    Node selection(Node&& from) {
        Node node = wrap(Kind::select, std::move(from));
        node.value = take_name();
        node.keyword = keyword_of(node.name());
        return node;
    }

    Node primary() {
        if (token().kind == Token::Kind::literal) return Node{.value = take_value()};
        if (token().kind == Token::Kind::name) return name_or_call();
        if (take('(')) {
            Node node = wrap(Kind::parentheses, expression());
            expect(')');
            return node;
        }
        if (take('{')) {
            Node node{.kind = Kind::list};
            items(node, '}');
            return node;
        }
        if (take('[')) return record();
        if (take('.')) return selection({.kind = Kind::name, .keyword = Keyword::root, .value = {"root"}});
        unexpected("a value", "put a number, a name, a \"string\" or a (group) there");
    }

    Node name_or_call() {
        Node node{.kind = Kind::name, .value = take_value()};
        if (take('(')) {
            node.kind = Kind::call;
            node.function = find_function(node.name());
            items(node, ')');
        } else {
            node.keyword = keyword_of(node.name());
        }
        return node;
    }

    void items(Node& node, char closer) {
        if (take(closer)) return;
        do {
            adopt(node, expression());
        } while (take(',') || (node.kind == Kind::call && take(';')));
        expect(closer);
    }

    Node record() {
        Node node{.kind = Kind::record, .value = {std::make_shared<const Ad>(attributes())}};
        for (const auto& [name, expr] : node.record()) rise_above(node, expr.root());
        return node;
    }

    Ad attributes() {
        Ad ad;
        while (!take(']')) {
            const Value name = take_name();
            if (!take('=')) unexpected("'='", "write each attribute as name = value");
            ad.set(*name.get<std::string>(), Expr(std::make_shared<const Node>(expression())));
            if (!at(';') && !at(']')) unexpected("';' or ']'", "put ; between attributes and ] after them");
            while (at(';')) lexer_.advance();
        }
        return ad;
    }

    Node wrap(Kind kind, Node&& first) {
        Node node{.kind = kind};
        adopt(node, std::move(first));
        return node;
    }
    Node& adopt(Node& parent, Node&& child) {
        rise_above(parent, child);
        return parent.operands.emplace_back(std::move(child));
    }
    void rise_above(Node& parent, const Node& child) {
        parent.height = std::max(parent.height, child.height + 1);
        check_nesting(parent.height);
    }
    void check_nesting(int depth) const {
        if (depth <= max_nesting) return;
        lexer_.fail(fmt::format("the expression nests more than {} levels deep", max_nesting),
                    "flatten it, or split it into several attributes");
    }

    Token& token() { return lexer_.token(); }
    bool at(char mark) { return token().kind == Token::Kind::punctuation && token().text[0] == mark; }
    bool at(Op op) { return token().kind == Token::Kind::op && token().op == op; }
    int precedence() { return token().kind == Token::Kind::op ? syntax(token().op).precedence : 0; }

    bool take(char mark) {
        if (!at(mark)) return false;
        lexer_.advance();
        return true;
    }
    Op take_op() {
        const Op op = token().op;
        lexer_.advance();
        return op;
    }
    Value take_value() {
        Value value = std::move(token().value);
        lexer_.advance();
        return value;
    }
    Value take_name() {
        if (token().kind != Token::Kind::name) {
            unexpected("an attribute's name", "start a name with a letter, or put it in single quotes");
        }
        return take_value();
    }

    void expect(char closer) {
        if (take(closer)) return;
        unexpected(fmt::format("'{}'", closer), cure_after_value());
    }
    void expect_end() {
        if (token().kind != Token::Kind::end) unexpected("an operator or the end", cure_after_value());
    }
    std::string_view cure_after_value() {
        if (at('=')) return "compare with ==, !=, <=, >=, =?= or =!=";
        if (token().kind == Token::Kind::name || token().kind == Token::Kind::literal) {
            return "join terms with an operator such as && or ||, put text in double quotes, and write "
                   "numbers without units";
        }
        return "check that the brackets pair up";
    }
    [[noreturn]] void unexpected(std::string_view wanted, std::string_view cure) {
        constexpr std::size_t shown = 40;  // enough to recognise a token
        const std::string found =
            token().kind == Token::Kind::end ? "the end" : fmt::format("'{}'", token().text.substr(0, shown));
        lexer_.fail(fmt::format("expected {}, but found {}", wanted, found), cure);
    }

    Lexer lexer_;
    int depth_ = 0;
};

}  // namespace

Expr Expr::parse(std::string_view source) {
    return Expr(std::make_shared<const Node>(Parser(source).whole_expression()));
}

Ad Ad::parse(std::string_view source) { return Parser(source).whole_ad(); }

}  // namespace grid::classad
