#include "store/pool/pool.hpp"

#include "base/text.hpp"
#include "store/pool/counter.hpp"

namespace grid::store {
namespace {

constexpr const char* invite_cure = "type `grid invite` on a member of the pool, and join with the new token";

constexpr std::size_t invitation_id_bytes = 4;
// Every node keeps every member's.
constexpr std::size_t max_decree_bytes = 2 * kib;

NodeId id_of(const Member& member) { return gossip::id_of(member.contact.key); }

void check_limited(const Roster& roster, const Join& join) {
    // With a dot, its users could pass for those of a directory, such as ada@example.org.
    if (join.member.name.find('.') != std::string::npos)
        throw Error{"a machine that joins by a limited invitation cannot have a dot in its name",
                    "choose another with --name"};
    if (roster.trusts(join.displaces))
        throw Error{
            fmt::format("a limited invitation cannot take the name of {}, a full member", join.member.name),
            "choose another name with --name", "denied"};
}

// A member that may yet return stays, as NAME.old.
void displace(Roster& roster, const Join& join) {
    const Member& newcomer = join.member;
    const auto found = roster.members.find(join.displaces);
    if (found == roster.members.end() || !same_ignoring_case(found->second.name, newcomer.name)) return;
    if (join.wiped) return roster.drop(join.displaces);
    constexpr std::size_t room_for_suffix = 50;
    const std::string stem = newcomer.name.substr(0, room_for_suffix) + ".old";
    std::string name = stem;
    for (int serial = 2; roster.named(name) != no_node; ++serial) name = stem + std::to_string(serial);
    found->second.name = name;
}

}  // namespace

std::vector<Invitation> open_invitations(const Table& table, NodeId member, Millis time) {
    const Roster roster = read_roster(table);
    const auto known = roster.members.contains(member) ? roster.members.at(member)
                                                       : load<Member>(table, key(StateKey::expelled, member));
    const bool one = known && known->invitation;
    const std::string prefix =
        one ? key(StateKey::invitation, *known->invitation) : key(StateKey::invitation);
    std::vector<Invitation> open;
    each<Invitation>(table, prefix, prefix, [&](std::string_view /*key*/, Invitation invitation) {
        if (invitation.admits(time)) open.push_back(std::move(invitation));
        return true;
    });
    return open;
}

NodeId expelled_as(const Table& table, std::string_view name) {
    NodeId found = no_node;
    each<Member>(table, key(StateKey::expelled), {}, [&](std::string_view /*key*/, const Member& member) {
        if (same_ignoring_case(member.name, name)) found = id_of(member);
        return true;
    });
    return found;
}

void check_place(const Roster& roster, const Member& member) {
    check_node_name(member.name);
    for (const auto& [id, other] : roster.members) {
        if (other.contact.key == member.contact.key) continue;
        if (id == id_of(member)) {
            throw Error{"this node's key is too like that of " + other.name,
                        "empty its folder and join again"};
        }
        if (same_ignoring_case(other.name, member.name)) {
            throw Error{
                fmt::format("the pool already has a node named {}, at {}", other.name, other.contact.address),
                "choose another name with --name"};
        }
    }
}

Hash hash_of_secret(std::string_view secret) { return hash_of(secret, "grid invitation secret"); }

Hash proof_key_of(std::string_view secret) { return hash_of(secret, "grid invitation proof"); }

std::string invitation_id(const Hash& secret_hash) {
    return to_hex(bytes_of(secret_hash).substr(0, invitation_id_bytes));
}

std::vector<Invitation> read_invitations(const Table& table) {
    std::vector<Invitation> all;
    each<Invitation>(table, key(StateKey::invitation), {},
                     [&](std::string_view /*key*/, Invitation invitation) {
                         all.push_back(std::move(invitation));
                         return true;
                     });
    return all;
}

std::optional<Invitation> find_invitation(const Table& table, std::string_view id) {
    for (Invitation& invitation : read_invitations(table)) {
        if (same_ignoring_case(invitation_id(invitation.secret_hash), id)) return std::move(invitation);
    }
    return std::nullopt;
}

Roster read_roster(const Table& table) {
    return load<Roster>(table, key(StateKey::roster)).value_or(Roster{});
}

Invitation check_join(const Table& table, const Join& join, Millis time) {
    const auto invitation = load<Invitation>(table, key(StateKey::invitation, join.secret_hash));
    if (!invitation) throw Error{"the pool does not know this token", invite_cure, "denied"};
    Roster roster = read_roster(table);
    if (roster.has_departed(id_of(join.member)) || table.get(key(StateKey::expelled, id_of(join.member)))) {
        throw Error{"this node's key was removed from the pool",
                    "to join as a new node, delete `state` in the node's folder first", "denied"};
    }
    if (invitation->limited) check_limited(roster, join);
    displace(roster, join);
    check_place(roster, join.member);
    if (roster.members.contains(id_of(join.member))) return *invitation;  // a retry
    if (invitation->revoked) throw Error{"this token was revoked", invite_cure, "denied"};
    if (const Millis late = time - invitation->made_at - invitation->valid_for; late >= 0ms) {
        throw Error{fmt::format("this token expired {} ago",
                                format_duration(std::chrono::ceil<std::chrono::seconds>(late))),
                    invite_cure, "denied"};
    }
    if (invitation->uses != 0 && invitation->used >= invitation->uses) {
        throw Error{fmt::format("this token is used up: it was made with --uses {}", invitation->uses),
                    invite_cure, "denied"};
    }
    return *invitation;
}

std::uint32_t job_uid(const Table& table, const std::string& account) {
    return first_job_uid + load<std::uint32_t>(table, key(StateKey::account, account)).value();
}

void PoolWriter::apply(const Found& command) {
    if (table_.get(key(StateKey::roster))) return;
    const Member founder{command.founder.name, command.founder.contact, Role::voter};
    save_roster({.pool = command.pool,
                 .members = {{id_of(founder), founder}},
                 .settings = {.quota = command.format >= 2 ? new_pool_quota : no_quota}});
    apply(RaiseFormat{command.format});
}

void PoolWriter::apply(const Invitation& command) {
    const std::string at = key(StateKey::invitation, command.secret_hash);
    if (table_.get(at)) return;
    Invitation invitation = command;
    invitation.made_at = time_;
    if (read_roster(table_).format < 4) invitation.made_by.clear(), invitation.proof_key = {};
    save(table_, at, invitation);
}

void PoolWriter::apply(const Join& command) {
    Invitation invitation = check_join(table_, command, time_);
    Roster roster = read_roster(table_);
    if (roster.members.contains(id_of(command.member))) return apply(Move{command.member});
    displace(roster, command);
    Member& member = roster.members[id_of(command.member)] = {command.member.name, command.member.contact};
    if (roster.format >= 2) member.invitation = command.secret_hash;
    member.limited = invitation.limited;
    ++invitation.used;
    save(table_, key(StateKey::invitation, command.secret_hash), invitation);
    save_roster(std::move(roster));
}

void PoolWriter::apply(const Move& command) {
    Roster roster = read_roster(table_);
    check_place(roster, command.member);
    const auto found = roster.members.find(id_of(command.member));
    if (found == roster.members.end()) return;
    found->second.name = command.member.name;
    found->second.contact = command.member.contact;
    save_roster(std::move(roster));
}

void PoolWriter::apply(const Configure& command) {
    Roster roster = read_roster(table_);
    roster.settings = roster.settings_with(command.changes);
    if (const std::uint64_t skipped = roster.settings.first_cluster - 1;
        skipped > counted(table_, Counter::batch)) {
        set_count(table_, Counter::batch, skipped);
        set_count(table_, Counter::expired_reservation, skipped);
    }
    if (command.changes.contains("notify"))
        roster.settings.notify_user = roster.settings.notify.empty() ? "" : command.by;
    save_roster(std::move(roster));
}

void PoolWriter::apply(const RaiseFormat& command) {
    Roster roster = read_roster(table_);
    if (command.level <= roster.format) return;
    // History from before the pool had a limit on it gets the whole span.
    if (roster.format < 2) set_count(table_, Counter::history_from, std::max(time_, 1ms).count());
    if (command.level >= 3) set_count(table_, Counter::format, command.level);
    roster.format = command.level;
    save_roster(std::move(roster));
}

void PoolWriter::apply(const Expel& command) {
    for (Invitation& invitation :
         command.revoke ? open_invitations(table_, command.node, time_) : std::vector<Invitation>{}) {
        invitation.valid_for = time_ - invitation.made_at;
        save(table_, key(StateKey::invitation, invitation.secret_hash), invitation);
    }
    Roster roster = read_roster(table_);
    if (!roster.members.contains(command.node)) return;
    save(table_, key(StateKey::expelled, command.node), roster.members.at(command.node));
    roster.drop(command.node);
    save_roster(std::move(roster));
}

void PoolWriter::apply(const Drain& command) {
    Roster roster = read_roster(table_);
    const auto found = roster.members.find(command.node);
    if (found == roster.members.end()) return;
    Member& member = found->second;
    add_reasons(member.drained_for, command.reasons);
    if (command.reasons.empty()) {
        member.drained_for.clear();
        ++member.resumes;
    }
    save_roster(std::move(roster));
}

void PoolWriter::apply(const Revoke& command) {
    const std::string at = key(StateKey::invitation, command.secret_hash);
    auto invitation = load<Invitation>(table_, at);
    if (!invitation) return;
    invitation->revoked = true;
    save(table_, at, *invitation);
}

void PoolWriter::apply(const ConfigureNodes& command) {
    Roster roster = read_roster(table_);
    for (auto& [id, member] : roster.members) {
        if (std::ranges::count(command.nodes, id) == 0) continue;
        std::erase_if(member.decrees,
                      [&](const auto& decree) { return same_ignoring_case(decree.first, command.key); });
        member.decrees[command.key] = {command.value, index_};
        if (encode(member.decrees).size() <= max_decree_bytes) continue;
        throw Error{fmt::format("what the pool has set on {} would take more than {}", member.name,
                                format_size(max_decree_bytes)),
                    "use shorter values, or put them in that machine's node.toml", "too_large"};
    }
    save_roster(std::move(roster));
}

void PoolWriter::set_roles(const std::map<NodeId, Role>& roles) {
    Roster roster = read_roster(table_);
    if (roster.members.empty()) return;  // the founder's own vote comes before the roster
    for (auto& [id, member] : roster.members) {
        const auto role = roles.find(id);
        member.role = role == roles.end() ? Role::member : role->second;
    }
    roster.vacant_votes = static_cast<std::uint32_t>(std::ranges::count_if(roles, [&](const auto& role) {
        return role.second == Role::voter && !roster.members.contains(role.first);
    }));
    save_roster(std::move(roster));
}

void PoolWriter::open_account(const std::string& name) {
    const std::string at = key(StateKey::account, name);
    if (!table_.get(at)) save(table_, at, count_up(table_, Counter::account));
}

void PoolWriter::save_roster(Roster roster) {
    roster.version = index_;
    save(table_, key(StateKey::roster), roster);
    roster_changed_ = true;
}

}  // namespace grid::store
