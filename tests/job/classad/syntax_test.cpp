#include <random>

#include "base/error.hpp"
#include "job/classad/classad.hpp"
#include "tests/support/catch.hpp"

using namespace grid::classad;
using Catch::Contains;
using Names = std::vector<std::string>;

namespace {

std::string times(std::string_view piece, int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text += piece;
    return text;
}

std::string refusal(std::string_view source) {
    try {
        return "parsed as " + Expr::parse(source).text();
    } catch (const grid::Error& error) {
        return error.message + "; " + error.cure;
    }
}

}  // namespace

TEST_CASE("text keeps the author's parentheses and the exact numbers") {
    const auto [source, want] = GENERATE(table<const char*, const char*>({
        {"((a))+(b*c)", "((a)) + (b * c)"},
        {"x IS 0.10 /* why */ || !y", "x =?= 0.1 || !y"},
        {"2.0*1e300- -3", "2.0 * 1e+300 - -3"},
        {"f(a;{1,{}})[0].'odd name'", "f(a,{ 1,{  } })[0].'odd name'"},
        {"1 .a+3e888 .a", R"(1 .a + real("INF").a)"},
        {"--0 + - 0[1] + - 0.5", "- 0 + - 0[1] + -0.5"},
        {"a?b:c?d:e?:f", "a ? b : c ? d : e ?: f"},
        {"[b=1;;a='true';]", "[ a = 'true'; b = 1 ]"},
        {R"("a" "\102\n\q")", R"("aB\nq")"},
    }));
    CHECK(Expr::parse(source).text() == want);
    CHECK(Expr::parse(want).text() == want);
}

TEST_CASE("a submit file's spelling leaves backslashes single") {
    CHECK(Expr::parse(R"(f("\\d\""))").submit_text() == R"(f("\d\""))");
}

TEST_CASE("quote holds any bytes but NUL") {
    std::string bytes;
    for (int byte = 1; byte < 256; ++byte) bytes += {static_cast<char>(byte), '1'};
    CHECK(*Expr::parse(quote(bytes)).as_literal()->get<std::string>() == bytes);
}

TEST_CASE("a syntax error names the column, the cause and the cure") {
    const auto [source, cause, cure] = GENERATE(table<const char*, const char*, const char*>({
        {"", "column 1: expected a value, but found the end", "a number"},
        {"Tier = 3", "column 6", "compare with =="},
        {"Memory > 4GB", "found 'GB'", "without units"},
        {"(a || b", "expected ')'", "brackets"},
        {"Tier == \"lab", "column 9: this quote is never closed", "closing \""},
        {"\"ends\\", "never closed", "closing"},
        {"Tier == “lab”", "curly quote", "plain double quotes"},
        {"a # note", "'#'", "/* ... */"},
        {"7 // 2", "never ends", "one /"},
        {"007", "start with 0", "drop the zero"},
        {"9223372036854775808", "64 bits", "as a real"},
        {"\"\\0\"", "NUL", "remove"},
        {"[a = 1, b = 2]", "found ','", "put ;"},
    }));
    CHECK_THAT(refusal(source), Contains(cause) && Contains(cure));
}

TEST_CASE("long runs of operators are not nesting") {
    const auto [piece, want] = GENERATE(table<const char*, const char*>(
        {{"1 + ", "20001"}, {"x =?= 2 || ", "true"}, {"x ?: ", "1"}, {"false ? 0 : ", "1"}}));
    const std::string source = times(piece, 20'000) + "1";
    const Expr expr = Expr::parse(source);
    CHECK(evaluate(expr, {}).text() == want);
    CHECK((expr.text() == source));
}

TEST_CASE("deep nesting is refused") {
    const char* piece = GENERATE("(", "{", "!", "f(", "[a=", "a[", "a?", "a? :", "a||b&&c+(", ".a", ".a[0]");
    CHECK_THAT(refusal(times(piece, 50'000)), Contains("more than 500 levels"));
}

TEST_CASE("ordinary nesting passes, and huge text does not") {
    CHECK(evaluate(Expr::parse(times("ifThenElse(x is 1, 0, ", 400) + "7" + times(")", 400)), {}).text() ==
          "7");
    CHECK_THAT(refusal(std::string(max_source_bytes + 1, ' ')), Contains("limit is 1048576"));
}

TEST_CASE("whatever parses prints as text with the same value") {
    const Names tokens{"1", "-2", "0.5", "a",  "b",  "MY", "\"s\"", "true", "undefined", "(",    ")",
                       "{", "}",  "[",   "]",  ",",  ".",  "?",     ":",    "?:",        "-",    "!",
                       "*", "<",  "is",  "&&", "||", ">>", "=",     ";",    "size",      "[a=1]"};
    const Ad ad = Ad::parse("[a = 3; b = {4, [a = 5]}]");
    std::mt19937 random(1);
    int parsed = 0;
    for (int i = 0; i < 20'000; ++i) {
        std::string source;
        for (auto left = random() % 5 + 2; left > 0; --left) source += tokens[random() % tokens.size()] + " ";
        if (!refusal(source).starts_with("parsed")) continue;
        ++parsed;
        CAPTURE(source);
        const Expr expr = Expr::parse(source);
        REQUIRE(evaluate(Expr::parse(expr.text()), ad).text() == evaluate(expr, ad).text());
    }
    CHECK(parsed > 300);
}

TEST_CASE("literals, clauses and references describe an expression") {
    CHECK(Expr::parse("- 2.5").as_literal()->text() == "-2.5");
    CHECK_FALSE(Expr::parse("1 + 1").as_literal());
    CHECK_FALSE(Expr::parse("-a").as_literal());
    const Value nested = evaluate(Expr::parse("{1, [a = 2]}"), {});
    Ad ad;
    ad.set("list", Expr::literal(nested));
    CHECK(evaluate(Expr::parse("list[1].a"), ad).text() == "2");

    const auto clauses = Expr::parse("(a > 1 && (b && c) && !d)").clauses();
    REQUIRE(clauses.size() == 3);
    CHECK(clauses[1].text() == "(b && c)");
    CHECK(Expr::parse("a && b || c").clauses().size() == 1);

    const auto found = Expr::parse("a + A + MY.b + TARGET.c + size([x = d])").references();
    CHECK(found.names == Names{"a", "b", "d"});
    CHECK(found.target_names == Names{"a", "c", "d"});
    CHECK_FALSE(found.unbounded);
    CHECK_FALSE(found.changeable);
    for (const char* source : {"eval(a)", "MY[a]", "TARGET.TARGET.a"}) {
        CHECK(Expr::parse(source).references().unbounded);
    }
    for (const char* source : {"time()", "CurrentTime", "random(2)"}) {
        CHECK(Expr::parse(source).references().changeable);
    }
}
