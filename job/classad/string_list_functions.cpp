// Lists written as one string, such as "avx, avx2".

#include <functional>
#include <set>

#include "job/classad/functions.hpp"

namespace grid::classad {
namespace {

Value count_items(const Call& call) {
    return call.all_strings() ? Value{std::ssize(string_list(call, 0, 1))} : error_value();
}

enum class Summary { sum, average, least, greatest };

double combine(Summary summary, double a, double b) {
    if (summary == Summary::least) return std::min(a, b);
    return summary == Summary::greatest ? std::max(a, b) : a + b;
}

// The result is an integer if every item is one; in HTCondor that holds for the average too.
template <Summary summary>
Value summarize(const Call& call) {
    if (!call.all_strings()) return error_value();
    const auto items = string_list(call, 0, 1);
    if (items.empty()) return summary == Summary::sum || summary == Summary::average ? Value{0.0} : Value{};
    std::optional<double> result;
    bool whole = true;
    for (const std::string_view item : items) {
        const auto number = to_real({std::string(item)});
        if (!number) return error_value();
        whole = whole && item.find_first_not_of("+-0123456789") == std::string_view::npos;
        result = result ? combine(summary, *result, *number) : *number;
    }
    const Value real{summary == Summary::average ? *result / static_cast<double>(items.size()) : *result};
    return whole ? Value{*to_integer(real)} : real;
}

// For the tests in which one undefined argument counts as empty.
std::optional<Value> refusal(const Call& call) {
    const auto usable = [](const Value& value) { return is_undefined(value) || value.get<std::string>(); };
    if (!std::ranges::all_of(call.values, usable)) return error_value();
    if (is_undefined(call[0]) && is_undefined(call[1])) return Value{};
    return std::nullopt;
}

using Exact = std::less<>;

template <class Less>
std::set<std::string_view, Less> second_list(const Call& call) {
    const auto items = string_list(call, 1, 2);
    return {items.begin(), items.end()};
}

template <class Less>
Value string_list_member(const Call& call) {
    if (auto refused = refusal(call)) return *refused;
    const std::string_view wanted = call.string(0);
    return {std::ranges::any_of(string_list(call, 1, 2), [&](std::string_view item) {
        return !Less{}(item, wanted) && !Less{}(wanted, item);
    })};
}

template <class Less>
Value subset(const Call& call) {
    if (auto refused = refusal(call)) return *refused;
    const auto known = second_list<Less>(call);
    return {std::ranges::all_of(string_list(call, 0, 2), [&](auto item) { return known.contains(item); })};
}

Value intersect(const Call& call) {
    if (!call.all_strings()) return call.failure();
    const auto known = second_list<Exact>(call);
    return {std::ranges::any_of(string_list(call, 0, 2), [&](auto item) { return known.contains(item); })};
}

constexpr auto string_list_table = std::to_array<Function>({
    {"stringListSize", 1, 2, count_items},
    {"stringListSum", 1, 2, summarize<Summary::sum>},
    {"stringListAvg", 1, 2, summarize<Summary::average>},
    {"stringListMin", 1, 2, summarize<Summary::least>},
    {"stringListMax", 1, 2, summarize<Summary::greatest>},
    {"stringListMember", 2, 3, string_list_member<Exact>},
    {"stringListIMember", 2, 3, string_list_member<LessIgnoringCase>},
    {"stringListSubsetMatch", 2, 3, subset<Exact>},
    {"stringListISubsetMatch", 2, 3, subset<LessIgnoringCase>},
    {"stringListsIntersect", 2, 3, intersect},
});

}  // namespace

std::span<const Function> string_list_functions() { return string_list_table; }

std::vector<std::string_view> string_list(const Call& call, std::size_t index, std::size_t delimiters) {
    std::string_view text = call.string(index);
    const std::string_view separators = call.string(delimiters, ", ");
    call.budget().spend_bytes(text.size() * separators.size());
    std::vector<std::string_view> items;
    while (!text.empty()) {
        call.budget().spend_steps(1);
        const std::size_t end = std::min(text.find_first_of(separators), text.size());
        if (const auto item = trim(text.substr(0, end)); !item.empty()) items.push_back(item);
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return items;
}

}  // namespace grid::classad
