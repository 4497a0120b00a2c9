#include "store/pool/roster.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::store {
namespace {

// Several renewals must fit into one lease.
constexpr Millis shortest_lease = 1s;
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
    } else {
        throw Error{
            fmt::format("the pool has no setting \"{}\"", printable(name)),
            "its settings are admins, lease and submitters; a node's are changed with `grid up --set`"};
    }
}

Settings PoolSettings::shown() const {
    return {{"lease", format_duration(lease)},
            {"admins", join(admins, ",")},
            {"submitters", join(submitters, ",")}};
}

std::string Roster::name_of(NodeId id) const {
    const auto found = members.find(id);
    return found != members.end() ? found->second.name
                                  : fmt::format("{:016x}", static_cast<std::uint64_t>(id));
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
