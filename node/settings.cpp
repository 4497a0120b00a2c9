#include "node/settings.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.hpp"
#include "base/units.hpp"

namespace grid::node {
namespace {

constexpr std::int64_t max_cpus = 100'000;
// An advert must fit into a gossip message.
constexpr std::size_t max_attribute_bytes = 8 * kib;
constexpr std::array sizes{"memory", "disk", "cache"};
// The scheduler counts these, so they come from settings alone.
constexpr std::array counted{"Cpus", "Memory", "Disk"};
constexpr std::size_t max_gpus_digits = 3;

std::int64_t parse_cpus(std::string_view text) {
    std::int64_t cpus = -1;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), cpus);
    if (error != std::errc{} || end != text.end() || cpus < 0 || cpus > max_cpus) {
        throw Error{
            fmt::format("cpus is \"{}\"", printable(text)),
            fmt::format("give a whole number up to {}; 0 makes a machine that only submits", max_cpus)};
    }
    return cpus;
}

std::optional<bool> parse_desktop(std::string_view text) {
    const std::string word = lower(text);
    if (word == "auto") return std::nullopt;
    if (word == "true" || word == "false") return word == "true";
    throw Error{fmt::format("desktop is \"{}\"", printable(text)),
                "give true for a machine that may sleep or be switched off, false for one that is always on, "
                "or auto"};
}

bool parse_cgroups(std::string_view text) {
    const std::string word = lower(text);
    if (word == "true" || word == "false") return word == "true";
    throw Error{fmt::format("cgroups is \"{}\"", printable(text)),
                "give true to limit jobs with cgroups where there are any, or false to poll them"};
}

// A number, a boolean or a quoted string is itself; anything else is text, as in AALL_TIER=research.
std::string literal_of(const std::string& typed) {
    try {
        const auto value = classad::Expr::parse(typed).as_literal();
        if (value && (value->number() || value->get<std::string>() != nullptr)) return typed;
    } catch (const Error&) {
        return classad::quote(typed);
    }
    return classad::quote(typed);
}

void check_gpus(const std::string& text) {
    if (text.size() > max_gpus_digits || text.find_first_not_of("0123456789") != std::string::npos)
        throw Error{fmt::format("GPUs is \"{}\"", printable(text)), "give a whole number below 1000"};
}

void check_attribute_name(const std::string& name) {
    if (!classad::is_attribute_name(name)) {
        throw Error{fmt::format("\"{}\" cannot be an attribute's name", printable(name)),
                    "use letters, digits and underscores, and begin with a letter"};
    }
    if (std::ranges::any_of(counted, [&](const char* each) { return same_ignoring_case(each, name); })) {
        throw Error{fmt::format("the attribute {} comes from the machine", name),
                    "change cpus, memory or disk with --set instead"};
    }
}

}  // namespace

void Settings::merge(const Typed& settings, const Typed& typed_attributes) {
    for (const auto& [typed_key, typed_value] : settings) {
        const std::string key = lower(typed_key), value(trim(typed_value));
        const bool is_size = std::ranges::count(sizes, key) > 0;
        if (!is_size && key != "cpus" && key != "zone" && key != "desktop" && key != "cgroups") {
            throw Error{fmt::format("a node has no setting \"{}\"", printable(typed_key)),
                        "its settings are cache, cgroups, cpus, desktop, disk, memory and zone; the pool's "
                        "are changed "
                        "with `grid config set`"};
        }
        values.erase(key);
        if (value.empty()) continue;
        if (key == "cpus") parse_cpus(value);
        if (key == "desktop") parse_desktop(value);
        if (key == "cgroups") parse_cgroups(value);
        if (is_size) parse_size(value);
        values[key] = value;
    }
    std::size_t bytes = zone().size();
    for (const auto& [attribute, value] : typed_attributes) {
        check_attribute_name(attribute);
        if (same_ignoring_case(attribute, "GPUs")) check_gpus(value);
        attributes.erase(attribute);
        if (!value.empty()) attributes[attribute] = literal_of(value);
    }
    for (const auto& [attribute, value] : attributes) bytes += attribute.size() + value.size();
    if (bytes > max_attribute_bytes) {
        throw Error{"the attributes take more than " + format_size(max_attribute_bytes),
                    "use fewer or shorter ones", "too_large"};
    }
}

std::optional<std::int64_t> Settings::cpus() const {
    return values.contains("cpus") ? std::optional(parse_cpus(values.at("cpus"))) : std::nullopt;
}

// A bare number is MiB, as in request_memory.
std::optional<std::uint64_t> Settings::size(const std::string& key) const {
    return values.contains(key) ? std::optional(parse_size(values.at(key), mib)) : std::nullopt;
}

std::string Settings::zone() const { return values.contains("zone") ? values.at("zone") : ""; }

std::optional<bool> Settings::desktop() const {
    return values.contains("desktop") ? parse_desktop(values.at("desktop")) : std::nullopt;
}

bool Settings::cgroups() const { return !values.contains("cgroups") || parse_cgroups(values.at("cgroups")); }

}  // namespace grid::node
