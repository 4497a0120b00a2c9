#include "job/classad/lexer.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/error.hpp"

namespace grid::classad {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_octal(char c) { return c >= '0' && c <= '7'; }
bool is_blank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool starts_word(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_word(char c) { return starts_word(c) || is_digit(c); }

// The length test spares most words a call.
bool is_word(std::string_view text, std::string_view word) {
    return text.size() == word.size() && same_ignoring_case(text, word);
}

std::optional<Value> constant_named(std::string_view word) {
    if (is_word(word, "true")) return Value{true};
    if (is_word(word, "false")) return Value{false};
    if (is_word(word, "undefined")) return Value{Undefined{}};
    if (is_word(word, "error")) return Value{ErrorValue{}};
    return std::nullopt;
}

std::optional<Op> operator_named(std::string_view word) {
    if (is_word(word, "is")) return Op::is;
    if (is_word(word, "isnt")) return Op::isnt;
    return std::nullopt;
}

}  // namespace

bool is_attribute_name(std::string_view text) {
    return !text.empty() && starts_word(text.front()) && std::ranges::all_of(text, continues_word) &&
           !constant_named(text) && !operator_named(text);
}

Keyword keyword_of(std::string_view name) {
    if (is_word(name, "my")) return Keyword::my;
    if (is_word(name, "target") || is_word(name, "other")) return Keyword::target;
    if (is_word(name, "self")) return Keyword::self;
    if (is_word(name, "parent")) return Keyword::parent;
    if (is_word(name, "root") || is_word(name, "toplevel")) return Keyword::root;
    if (is_word(name, "CurrentTime")) return Keyword::current_time;
    return Keyword::none;
}

Lexer::Lexer(std::string_view source) : source_(source) {
    if (source.size() > max_source_bytes) {
        throw Error{fmt::format("the expression is {} bytes long, and the limit is {}", source.size(),
                                max_source_bytes),
                    "shorten it, or pass the data in a file"};
    }
    advance();
}

void Lexer::fail(std::string_view problem, std::string_view cure) const {
    throw Error{fmt::format("column {}: {}", start_ + 1, printable(problem)), std::string(cure)};
}

void Lexer::advance() {
    skip_blanks();
    start_ = position_;
    const char first = peek();
    // The sign belongs to the number, or else the least integer could not be written.
    const std::size_t sign = first == '-' && !follows_operand() ? 1 : 0;
    if (position_ == source_.size()) {
        token_.kind = Token::Kind::end;
    } else if (is_digit(peek(sign)) || (peek(sign) == '.' && is_digit(peek(sign + 1)))) {
        read_number();
    } else if (starts_word(first)) {
        read_word();
    } else if (first == '"' || first == '\'') {
        read_quoted(first);
    } else {
        read_symbol();
    }
    token_.text = source_.substr(start_, position_ - start_);
}

bool Lexer::follows_operand() const {
    return token_.kind == Token::Kind::literal || token_.kind == Token::Kind::name || token_.text == ")" ||
           token_.text == "]" || token_.text == "}";
}

void Lexer::skip_blanks() {
    while (true) {
        while (is_blank(peek())) ++position_;
        if (peek() != '/' || (peek(1) != '/' && peek(1) != '*')) return;
        skip_comment();
    }
}

void Lexer::skip_comment() {
    start_ = position_;
    const bool to_line_end = peek(1) == '/';
    const std::string_view closer = to_line_end ? "\n" : "*/";
    const std::size_t end = source_.find(closer, position_ + 2);
    if (end == std::string_view::npos) {
        fail("this comment never ends",
             to_line_end ? "divide with one /, or write the comment as /* ... */" : "close it with */");
    }
    position_ = end + closer.size();
}

void Lexer::skip_digits() {
    while (is_digit(peek())) ++position_;
}

void Lexer::read_number() {
    if (peek() == '-') ++position_;
    const bool leading_zero = peek() == '0' && is_digit(peek(1));
    skip_digits();
    const std::size_t whole_end = position_;
    if (peek() == '.') {
        ++position_;
        if (!is_digit(peek())) fail("a decimal point needs a digit after it", "write 1.0, not 1.");
        skip_digits();
    }
    const std::size_t marker = peek(1) == '+' || peek(1) == '-' ? 2 : 1;
    if ((peek() == 'e' || peek() == 'E') && is_digit(peek(marker))) {
        position_ += marker;
        skip_digits();
    }
    const std::string_view text = source_.substr(start_, position_ - start_);
    token_.kind = Token::Kind::literal;
    if (position_ != whole_end) {
        token_.value.held = std::strtod(std::string(text).c_str(), nullptr);
        return;
    }
    if (leading_zero) fail("an integer cannot start with 0", "drop the zero, or put text in double quotes");
    std::int64_t integer = 0;
    if (std::from_chars(text.begin(), text.end(), integer).ec != std::errc{}) {
        fail("this integer does not fit in 64 bits", "write it as a real, such as 1e20, or in double quotes");
    }
    token_.value.held = integer;
}

void Lexer::read_word() {
    while (continues_word(peek())) ++position_;
    const std::string_view word = source_.substr(start_, position_ - start_);
    if (auto constant = constant_named(word)) {
        token_.kind = Token::Kind::literal;
        token_.value = std::move(*constant);
    } else if (const auto op = operator_named(word)) {
        token_.kind = Token::Kind::op;
        token_.op = *op;
    } else {
        token_.kind = Token::Kind::name;
        token_.value.held.emplace<std::string>(word);
    }
}

// Double quotes make a string and single quotes a name. Neighbouring pieces are joined, as in C.
void Lexer::read_quoted(char mark) {
    token_.kind = mark == '"' ? Token::Kind::literal : Token::Kind::name;
    auto& text = token_.value.held.emplace<std::string>();
    while (peek() == mark) {
        ++position_;
        while (peek() != mark) {
            if (position_ >= source_.size()) {
                fail("this quote is never closed", fmt::format("add the closing {}", mark));
            }
            const char c = peek() == '\\' ? read_escape() : source_[position_++];
            if (c == '\0') fail("a string cannot hold a NUL character", "remove it");
            text += c;
        }
        ++position_;
        while (is_blank(peek())) ++position_;
    }
}

char Lexer::read_escape() {
    if (++position_ == source_.size()) return '\\';
    if (is_octal(peek())) {
        int code = 0;
        for (int room = peek() <= '3' ? 3 : 2; room > 0 && is_octal(peek()); --room) {
            code = code * 8 + (source_[position_++] - '0');
        }
        return static_cast<char>(code);
    }
    const char letter = source_[position_++];
    const std::size_t known = std::string_view("abfnrtv").find(letter);
    return known == std::string_view::npos ? letter : "\a\b\f\n\r\t\v"[known];
}

void Lexer::read_symbol() {
    const std::string_view rest = source_.substr(position_);
    std::size_t longest = 0;
    for (std::size_t i = 0; i < op_syntax.size(); ++i) {
        const std::string_view spelling = op_syntax[i].spelling;
        if (spelling[0] == rest[0] && spelling.size() > longest && rest.starts_with(spelling)) {
            longest = spelling.size();
            token_.op = static_cast<Op>(i);
        }
    }
    if (longest == 0 && std::string_view("()[]{},;.?:=").find(rest[0]) == std::string_view::npos) {
        fail_on_character();
    }
    token_.kind = longest > 0 ? Token::Kind::op : Token::Kind::punctuation;
    position_ += std::max<std::size_t>(longest, 1);
}

void Lexer::fail_on_character() const {
    if (static_cast<unsigned char>(peek()) >= 0x80) {
        fail("a character outside ASCII, such as a curly quote, is not part of an expression",
             "retype it; text goes between plain double quotes (\")");
    }
    fail(fmt::format("'{}' is not part of an expression", peek()),
         peek() == '#' ? "write a comment as /* ... */" : "remove it, or put text in double quotes");
}

}  // namespace grid::classad
