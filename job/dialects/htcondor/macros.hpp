#pragma once

// A submit file's NAME = VALUE lines, commands included, and the $(NAME) references between them.

#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "job/dialects/htcondor.hpp"
#include "job/dialects/htcondor/messages.hpp"

namespace grid::job::htcondor {

// How often a value can change while one queue statement makes its jobs.
enum class Pace { never, each_row, each_job };

struct Macro {
    std::string name;  // as first typed
    std::string text;  // not yet expanded
    Place place;
    Pace pace = Pace::never;
    bool used = false;
    bool expanding = false;
};

// Which job the built-in macros describe.
struct Position {
    Proc proc = 0;
    std::size_t row = 0;
    Proc step = 0;
};

class Macros {
public:
    Macros(const SubmitContext& context, std::string_view file, Warnings& warnings);

    // A reference to the macro itself means its earlier text. The result stays valid.
    Macro& define(std::string_view name, std::string_view text, const Place& place);
    // Only what the file defines, with no built-in.
    Macro* find(std::string_view name);
    bool is_defined(std::string_view name);
    const std::vector<Macro*>& in_order() const { return in_order_; }
    // Those named MY.SOMETHING, and those named request_SOMETHING.
    const std::vector<Macro*>& custom_attributes() const { return custom_attributes_; }
    const std::vector<Macro*>& requests() const { return requests_; }

    // These name the line in their errors and warnings.
    std::string expand(std::string_view text, const Place& place);
    std::string expand(Macro& macro);

    void start_batch(std::size_t nth);
    void move_to(const Position& position);
    // The fastest pace among all that was expanded since the last call.
    Pace take_pace();

    // For functions.cpp, in the middle of an expansion.
    std::optional<std::string> value_of(std::string_view name);
    std::uint64_t random();
    std::string initial_folder();
    void warn(std::string_view topic, std::string_view message) { warnings_.add(place_, topic, message); }
    const SubmitContext& context() const { return context_; }

private:
    struct HashIgnoringCase {
        using is_transparent = void;
        std::size_t operator()(std::string_view name) const;
    };
    struct EqualIgnoringCase {
        using is_transparent = void;
        bool operator()(std::string_view a, std::string_view b) const { return same_ignoring_case(a, b); }
    };
    using Table = std::unordered_map<std::string, Macro, HashIgnoringCase, EqualIgnoringCase>;

    Macro& built_in(const std::string& name, std::string text, Pace pace = Pace::never);
    Macro* find_any(std::string_view name);
    void begin(const Place& place);
    void append_text(std::string_view text, std::string& out);
    void append_macro(Macro& macro, std::string& out);
    bool append_reference(std::string_view body, std::string& out);
    void append_missing(std::string_view name, std::string& out);

    const SubmitContext& context_;
    Warnings& warnings_;
    Table defined_, built_in_;
    std::vector<Macro*> in_order_, custom_attributes_, requests_;
    std::size_t stored_bytes_ = 0;
    Macro *cluster_, *proc_, *row_, *step_;
    std::size_t nth_batch_ = 0;
    std::mt19937_64 random_;
    Pace pace_ = Pace::never;

    // Of the expansion under way.
    Place place_;
    std::size_t depth_ = 0, work_ = 0;
};

// Whether $NAME(...) is a function, and its value for arguments that are already expanded.
bool is_function(std::string_view name);
std::string call_function(std::string_view name, std::string_view arguments, Macros& macros);

}  // namespace grid::job::htcondor
