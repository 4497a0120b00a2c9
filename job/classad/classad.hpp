#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/text.hpp"

namespace grid::classad {

class Ad;
struct Node;
struct Value;

// The longest source text of one expression or ad.
inline constexpr std::size_t max_source_bytes = 1 << 20;

struct Undefined {};
struct ErrorValue {};
struct AbsTime {
    std::int64_t seconds = 0;  // since 1970
    std::int64_t offset = 0;   // of its time zone, in seconds east of Greenwich
    bool operator==(const AbsTime&) const = default;
};
struct RelTime {
    double seconds = 0;
};
using List = std::shared_ptr<const std::vector<Value>>;
using Record = std::shared_ptr<const Ad>;

struct Value {
    std::variant<Undefined, ErrorValue, bool, std::int64_t, double, std::string, List, Record, AbsTime,
                 RelTime>
        held;

    template <class T>
    const T* get() const {
        return std::get_if<T>(&held);
    }
    // As a requirement counts it: true, or a number other than zero.
    bool is_true() const;
    // An integer, a real or a boolean.
    std::optional<double> number() const;
    // "undefined", "error", "boolean", "integer", "real", "string", "list", "classad", "abstime" or
    // "reltime".
    std::string_view type_name() const;
    // Source text that evaluates to this value.
    std::string text() const;
};

// A string literal, with ClassAd's escapes, that holds exactly `text`.
std::string quote(std::string_view text);
bool is_attribute_name(std::string_view text);

// Immutable, cheap to copy, and safe to share between threads.
class Expr {
public:
    // Throws Error with the column and a cure.
    static Expr parse(std::string_view source);
    static Expr literal(Value value);

    std::string text() const;
    // As a submit file has it, where a backslash is an ordinary character. To show, and not to parse.
    std::string submit_text() const;
    // The value of a lone literal, a signed number included.
    std::optional<Value> as_literal() const;
    // The operands of its outermost chain of &&, or else itself.
    std::vector<Expr> clauses() const;

    // The lists are sorted, ignoring case.
    struct References {
        std::vector<std::string> names;         // every name that may be looked up in the expression's own ad
        bool unbounded = false;                 // it computes names, as eval() does, so it may read any
        std::vector<std::string> target_names;  // every name that may be looked up in the other ad
        bool changeable = false;                // it reads the time or draws random numbers
    };
    References references() const;

    explicit Expr(std::shared_ptr<const Node> root) : root_(std::move(root)) {}
    const Node& root() const { return *root_; }

private:
    std::shared_ptr<const Node> root_;
};

class Ad {
public:
    // "[a = 1; b = a + 1]". Throws Error.
    static Ad parse(std::string_view source);

    void set(std::string_view name, Expr expr) {
        attributes_.insert_or_assign(std::string(name), std::move(expr));
    }
    const Expr* find(std::string_view name) const {
        const auto found = attributes_.find(name);
        return found == attributes_.end() ? nullptr : &found->second;
    }
    auto begin() const { return attributes_.begin(); }
    auto end() const { return attributes_.end(); }
    std::size_t size() const { return attributes_.size(); }

private:
    std::map<std::string, Expr, LessIgnoringCase> attributes_;
};

// What an expression may know besides the two ads.
struct Context {
    const Ad* target = nullptr;
    std::int64_t unix_time = 0;  // for time() and CurrentTime
    std::uint64_t seed = 0;      // for random()
};

// Never throws. An expression that outruns its budget of steps, depth or memory is an error value.
Value evaluate(const Expr& expr, const Ad& my, const Context& context = {});
// Undefined if `my` lacks the attribute.
Value evaluate_attribute(std::string_view name, const Ad& my, const Context& context = {});

}  // namespace grid::classad
