#include "store/pool/roster.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::store {
namespace {

// Enough for every machine of a large lab to be wiped twice.
constexpr std::size_t max_departed = 256;
constexpr std::size_t max_name_bytes = 63;
constexpr std::size_t max_drain_reasons = 12, max_drain_reason_bytes = 400;

}  // namespace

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

void add_reasons(std::vector<std::string>& reasons, std::string_view text) {
    for (const std::string& piece : split_list(text, ";")) {
        std::string reason = printable(piece);
        std::size_t end = std::min(reason.size(), max_drain_reason_bytes);
        while (end > 0 && std::countl_one(static_cast<unsigned char>(reason[end])) == 1)
            --end;  // inside a character
        reason.resize(end);
        if (std::ranges::count(reasons, reason) == 0 && reasons.size() < max_drain_reasons)
            reasons.push_back(std::move(reason));
    }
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
