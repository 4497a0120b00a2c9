#include "store/pool/roster.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::store {
namespace {

// Several renewals must fit into one lease.
constexpr Millis shortest_lease = 1s;
constexpr Millis shortest_history = 1s;
// Enough for every machine of a large lab to be wiped twice.
constexpr std::size_t max_departed = 256;
constexpr std::size_t max_name_bytes = 63;

}  // namespace

void PoolSettings::set(const std::string& name, const std::string& value) {
    if (name == "lease") {
        lease = parse_duration(value);
        if (lease < shortest_lease) throw Error{"a lease of " + value + " is too short", "use 1s or more"};
    } else if (name == "admins") {
        admins = split_list(value);
    } else if (name == "submitters") {
        submitters = split_list(value);
    } else if (name == "quota") {
        quota = same_ignoring_case(trim(value), "none") ? no_quota : parse_size(value, mib);
        if (quota == 0)
            throw Error{"a quota of 0 would refuse every job", "give a size such as 100G, or none"};
    } else if (name == "history") {
        history = parse_duration(value);
        if (history < shortest_history)
            throw Error{"a history of " + value + " is too short", "use 1s or more, such as 30d"};
    } else {
        throw Error{fmt::format("the pool has no setting \"{}\"", printable(name)),
                    "its settings are admins, history, lease, quota and submitters; a node's are changed "
                    "with `grid up --set`"};
    }
}

Settings PoolSettings::shown() const {
    return {{"lease", format_duration(lease)},
            {"admins", join(admins, ",")},
            {"history", format_duration(history)},
            {"quota", quota == no_quota ? "none" : format_size(quota)},
            {"submitters", join(submitters, ",")}};
}

std::string Roster::name_of(NodeId id) const {
    if (const auto found = members.find(id); found != members.end()) return found->second.name;
    const auto former = std::ranges::find(departed, id, &decltype(departed)::value_type::first);
    return former != departed.end() ? former->second : fmt::format("{:016x}", static_cast<std::uint64_t>(id));
}

bool Roster::has_departed(NodeId id) const {
    return std::ranges::count(departed, id, &decltype(departed)::value_type::first) > 0;
}

void Roster::drop(NodeId member) {
    const Member former = members.extract(member).mapped();
    if (former.role == Role::voter) ++vacant_votes;
    if (departed.size() == max_departed) departed.erase(departed.begin());
    departed.emplace_back(member, former.name);
}

NodeId Roster::named(std::string_view name) const {
    for (const auto& [id, member] : members) {
        if (same_ignoring_case(member.name, name)) return id;
    }
    return no_node;
}

void Roster::require_format(std::uint32_t level, std::string_view feature) const {
    if (format >= level) return;
    throw Error{
        fmt::format("{} needs format {}, and the pool still writes format {}", feature, level, format),
        "upgrade grid on every node; `grid status` shows their versions"};
}

void check_node_name(const std::string& name) {
    const auto allowed = [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    };
    if (name.empty() || name.size() > max_name_bytes || !std::ranges::all_of(name, allowed)) {
        throw Error{fmt::format("\"{}\" cannot be a node's name", printable(name)),
                    fmt::format("give --name up to {} letters, digits, dots, dashes and underscores",
                                max_name_bytes)};
    }
}

}  // namespace grid::store
