#pragma once

#include <string>
#include <string_view>

#include "job/classad/node.hpp"

namespace grid::classad {

struct Token {
    enum class Kind { end, literal, name, op, punctuation };
    Kind kind = Kind::end;
    Op op{};
    std::string_view text;  // as written
    Value value;            // of a literal, or a name as a string
};

// Holds one token at a time. Throws Error.
class Lexer {
public:
    explicit Lexer(std::string_view source);

    Token& token() { return token_; }
    void advance();
    // Blames the current token.
    [[noreturn]] void fail(std::string_view problem, std::string_view cure) const;

private:
    char peek(std::size_t ahead = 0) const {
        return position_ + ahead < source_.size() ? source_[position_ + ahead] : '\0';
    }
    bool follows_operand() const;
    void skip_blanks();
    void skip_comment();
    void skip_digits();
    void read_number();
    void read_word();
    void read_quoted(char mark);
    char read_escape();
    void read_symbol();
    [[noreturn]] void fail_on_character() const;

    std::string_view source_;
    std::size_t start_ = 0;  // of the current token
    std::size_t position_ = 0;
    Token token_;
};

}  // namespace grid::classad
