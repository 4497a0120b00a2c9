#include "job/classad/functions.hpp"
#include "job/classad/regex.hpp"

namespace grid::classad {
namespace {

Value matches(const Call& call) {
    if (!call.all_strings()) return call.failure();
    Regex regex(call.string(0), call.string(2), call.budget());
    return regex.valid() ? Value{regex.search(call.string(1))} : error_value();
}

Value matches_member(const Call& call) {
    if (!call[0].get<std::string>() || !call[1].get<List>() || !call.all_strings(2)) return call.failure();
    Regex regex(call.string(0), call.string(2), call.budget());
    Value result{false};
    for (const Value& item : **call[1].get<List>()) {
        if (is_undefined(item)) {
            result = {};
        } else if (!item.get<std::string>() || !regex.valid()) {
            return error_value();
        } else if (regex.search(*item.get<std::string>())) {
            return {true};
        }
    }
    return result;
}

Value matches_string_list(const Call& call) {
    if (!call.all_strings()) return error_value();
    const auto items = string_list(call, 1, 2);
    if (items.empty()) return {};
    Regex regex(call.string(0), lower(call.string(3)), call.budget());
    if (!regex.valid()) return error_value();
    return {std::ranges::any_of(items, [&](std::string_view item) { return regex.search(item); })};
}

// Appends the replacement, with \0 to \9 filled in. False if it names a group that the match lacks.
bool expand(std::string_view replacement, const Regex& regex, Budget& budget, std::string& out) {
    budget.spend_bytes(replacement.size());
    for (std::size_t i = 0; i < replacement.size(); ++i) {
        const char next = i + 1 < replacement.size() ? replacement[i + 1] : '\0';
        if (replacement[i] != '\\' || next < '0' || next > '9') {
            out += replacement[i];
            continue;
        }
        const auto group = regex.group(static_cast<std::size_t>(next - '0'));
        if (!group) return false;
        budget.spend_bytes(group->size());
        out += *group;
        ++i;
    }
    return true;
}

// The option f keeps the text around the matches, and g takes every match.
Value substitute(const Call& call, std::string_view implied_options) {
    if (!call.all_strings()) return call.failure();
    const std::string options = std::string(call.string(3)).append(implied_options);
    const bool full = options.find('f') != std::string::npos;
    const bool global = options.find('g') != std::string::npos;
    Regex regex(call.string(0), options, call.budget());
    if (!regex.valid()) return error_value();

    const std::string_view subject = call.string(1);
    std::string out;
    std::size_t done = 0;
    while (regex.search(subject, done)) {
        const std::string_view match = *regex.group(0);
        if (global && match.empty()) return error_value();  // as in HTCondor
        const auto start = static_cast<std::size_t>(match.data() - subject.data());
        if (full) out += subject.substr(done, start - done);
        if (!expand(call.string(2), regex, call.budget(), out)) return error_value();
        done = start + match.size();
        if (!global) break;
    }
    if (full) out += subject.substr(done);
    return {std::move(out)};
}

// The names that an attribute's expression uses and its ad lacks, or whether one matches a pattern.
Value unresolved(const Call& call) {
    const Node& reference = call.nodes[0];
    if (reference.kind != Node::Kind::name) return error_value();
    const Expr* expr = call.scope.ad->find(reference.name());
    if (!expr) return {};
    call.budget().spend_steps(expr->text().size());
    const auto used = expr->references();
    std::vector<std::string> names = used.target_names;
    std::erase_if(names, [&](const std::string& name) {
        return std::ranges::binary_search(used.names, name, LessIgnoringCase{}) &&
               call.evaluator.find(name, call.scope).node;
    });
    if (call.size() == 1) return {join(names, ",")};

    const Value pattern = call.evaluator.evaluate(call.nodes[1], call.scope);
    if (!pattern.get<std::string>()) return error_value();
    Regex regex(*pattern.get<std::string>(), "i", call.budget());
    if (!regex.valid()) return error_value();
    return {std::ranges::any_of(names, [&](const std::string& name) { return regex.search(name); })};
}

constexpr auto regex_table = std::to_array<Function>({
    {"regexp", 2, 3, matches},
    {"regexpMember", 2, 3, matches_member},
    {"stringList_regexpMember", 2, 4, matches_string_list},
    {"regexps", 3, 4, [](const Call& call) { return substitute(call, ""); }},
    {"replace", 3, 4, [](const Call& call) { return substitute(call, "f"); }},
    {"replaceAll", 3, 4, [](const Call& call) { return substitute(call, "fg"); }},
    {"unresolved", 1, 2, unresolved, Function::Reads::arguments, Function::Arguments::as_written},
});

}  // namespace

std::span<const Function> regex_functions() { return regex_table; }

}  // namespace grid::classad
