#include <strings.h>

#include <cctype>
#include <cstring>

#include "job/classad/functions.hpp"

namespace grid::classad {
namespace {

Value concatenate(const Call& call) {
    std::string result;
    for (const Value& value : call.values) {
        const auto text = to_text(value, call.budget());
        if (!text) return value;
        result += *text;
    }
    return {std::move(result)};
}

// join(list), join(separator, list) or join(separator, item, ...). Undefined items are skipped.
Value join_items(const Call& call) {
    if (call.size() == 0) return {""};
    const auto* list = call.size() <= 2 ? call.values.back().get<List>() : nullptr;
    const bool separated = call.size() > 1 || !list;
    if (separated && is_error(call[0])) return error_value();
    const std::string separator = separated ? to_text(call[0], call.budget()).value_or("") : "";
    const auto items = list ? std::span(**list) : std::span(call.values).subspan(1);
    if (items.empty() ? is_undefined(call[0]) : std::ranges::all_of(items, is_undefined)) return {};
    std::string result;
    for (const Value& item : items) {
        if (is_undefined(item)) continue;
        const auto text = to_text(item, call.budget());
        if (!text) return error_value();
        call.budget().spend_bytes(separator.size());
        if (!result.empty()) result += separator;
        result += *text;
    }
    return {std::move(result)};
}

template <bool upper>
Value change_case(const Call& call) {
    auto text = to_text(call[0], call.budget());
    if (!text) return call[0];
    for (char& c : *text) {
        const auto byte = static_cast<unsigned char>(c);
        c = static_cast<char>(upper ? std::toupper(byte) : std::tolower(byte));
    }
    return {std::move(*text)};
}

// A negative offset or length counts from the end.
Value substring(const Call& call) {
    if (call.any_undefined()) return {};
    const auto* text = call[0].get<std::string>();
    const auto* offset = call[1].get<std::int64_t>();
    if (!text || !offset || !call.values.back().get<std::int64_t>()) return error_value();
    const std::int64_t size = std::ssize(*text);
    const std::int64_t start = std::clamp<std::int64_t>(*offset < 0 ? size + *offset : *offset, 0, size);
    std::int64_t length = call.size() == 3 ? *call[2].get<std::int64_t>() : size;
    if (length < 0) length = std::max<std::int64_t>(size - start + length, 0);
    return {text->substr(static_cast<std::size_t>(start), static_cast<std::size_t>(length))};
}

template <bool ignoring_case>
Value compare_strings(const Call& call) {
    if (call.any_undefined()) return {};
    const auto a = to_text(call[0], call.budget());
    const auto b = to_text(call[1], call.budget());
    if (!a || !b) return error_value();
    const int order = (ignoring_case ? strcasecmp : std::strcmp)(a->c_str(), b->c_str());
    return {std::clamp(order, -1, 1)};
}

// The same separator twice, unless it is white space, encloses an empty item.
Value split(const Call& call) {
    if (!call.all_strings()) return error_value();
    const std::string_view text = call.string(0);
    const std::string_view separators = call.string(1, ", \t");
    call.budget().spend_bytes(text.size() * separators.size());
    std::vector<Value> items;
    char previous = '\0';
    for (std::size_t start = 0; start < text.size();) {
        call.budget().spend_steps(1);
        const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
        if (end > start || text[end] == previous)
            items.push_back({std::string(text.substr(start, end - start))});
        if (end < text.size() && !std::isspace(static_cast<unsigned char>(text[end]))) previous = text[end];
        start = end + 1;
    }
    return list_value(std::move(items));
}

// Without an @, a user's name is all of the first half and a slot's name all of the second.
template <bool slot>
Value split_at_sign(const Call& call) {
    if (!call.all_strings()) return error_value();
    const std::string& text = *call[0].get<std::string>();
    const std::size_t at = text.find('@');
    if (at != std::string::npos) return list_value({{text.substr(0, at)}, {text.substr(at + 1)}});
    return slot ? list_value({{""}, call[0]}) : list_value({call[0], {""}});
}

struct Digits {
    std::int64_t count;
    std::int64_t leading_zeros;  // the last digit is never one
};

Digits digits_at(const std::string& text, std::size_t start) {
    const auto count = static_cast<std::int64_t>(std::strspn(&text[start], "0123456789"));
    const auto zeros = static_cast<std::int64_t>(std::strspn(&text[start], "0"));
    return {count, std::min(zeros, count - 1)};
}

// Runs of digits compare as numbers, or as fractions when they have leading zeros.
std::int64_t version_order(const std::string& a, const std::string& b) {
    const auto differing = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
    std::size_t start = differing;
    while (start > 0 && std::isdigit(static_cast<unsigned char>(a[start - 1]))) --start;
    const Digits left = digits_at(a, start);
    const Digits right = digits_at(b, start);
    if (left.count > 0 && right.count > 0) {
        if (left.leading_zeros != right.leading_zeros) return right.leading_zeros - left.leading_zeros;
        if (left.leading_zeros == 0 && left.count != right.count) return left.count - right.count;
    }
    return a[differing] - b[differing];
}

Value compare_versions(const Value& a, const Value& b, Budget& budget) {
    if (is_undefined(a) || is_undefined(b)) return {};
    const auto left = to_text(a, budget);
    const auto right = to_text(b, budget);
    return left && right ? Value{version_order(*left, *right)} : error_value();
}

Value version_cmp(const Call& call) { return compare_versions(call[0], call[1], call.budget()); }

template <Op op>
Value version_is(const Call& call) {
    return apply_binary(op, version_cmp(call), {0});
}

Value version_in_range(const Call& call) {
    if (is_undefined(call[1]) || is_undefined(call[2])) return {};
    const Value above = compare_versions(call[0], call[1], call.budget());
    const Value below = compare_versions(call[0], call[2], call.budget());
    if (!above.number() || !below.number()) return error_value();
    return {*above.number() >= 0 && *below.number() <= 0};
}

constexpr auto string_table = std::to_array<Function>({
    {"string", 1, 1, concatenate},
    {"strcat", 0, Function::many, concatenate},
    {"join", 0, Function::many, join_items},
    {"toUpper", 1, 1, change_case<true>},
    {"toLower", 1, 1, change_case<false>},
    {"substr", 2, 3, substring},
    {"strcmp", 2, 2, compare_strings<false>},
    {"stricmp", 2, 2, compare_strings<true>},
    {"split", 1, 2, split},
    {"splitUserName", 1, 1, split_at_sign<false>},
    {"splitSlotName", 1, 1, split_at_sign<true>},
    {"versioncmp", 2, 2, version_cmp},
    {"versionLT", 2, 2, version_is<Op::less>},
    {"versionLE", 2, 2, version_is<Op::less_equal>},
    {"versionEQ", 2, 2, version_is<Op::equal>},
    {"versionGE", 2, 2, version_is<Op::greater_equal>},
    {"versionGT", 2, 2, version_is<Op::greater>},
    {"version_in_range", 3, 3, version_in_range},
});

}  // namespace

std::span<const Function> string_functions() { return string_table; }

}  // namespace grid::classad
