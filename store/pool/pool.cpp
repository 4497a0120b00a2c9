#include "store/pool/pool.hpp"

#include "base/text.hpp"
#include "store/pool/counter.hpp"

namespace grid::store {
namespace {

constexpr const char* invite_cure = "type `grid invite` on a member of the pool, and join with the new token";

NodeId id_of(const Member& member) { return gossip::id_of(member.contact.key); }

}  // namespace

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

Roster read_roster(const Table& table) {
    return load<Roster>(table, key(StateKey::roster)).value_or(Roster{});
}

Invitation check_join(const Table& table, const Join& join, Millis time) {
    const auto invitation = load<Invitation>(table, key(StateKey::invitation, join.secret_hash));
    if (!invitation) throw Error{"the pool does not know this token", invite_cure, "denied"};
    const Roster roster = read_roster(table);
    check_place(roster, join.member);
    if (roster.members.contains(id_of(join.member))) return *invitation;  // a retry
    if (const Millis late = time - invitation->made_at - invitation->valid_for; late >= 0ms) {
        throw Error{fmt::format("this token expired {} ago", format_duration(late)), invite_cure, "denied"};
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
    save_roster({.pool = command.pool, .members = {{id_of(founder), founder}}});
}

void PoolWriter::apply(const Invitation& command) {
    const std::string at = key(StateKey::invitation, command.secret_hash);
    if (table_.get(at)) return;
    Invitation invitation = command;
    invitation.made_at = time_;
    save(table_, at, invitation);
}

void PoolWriter::apply(const Join& command) {
    Invitation invitation = check_join(table_, command, time_);
    Roster roster = read_roster(table_);
    if (!roster.members
             .try_emplace(id_of(command.member), Member{command.member.name, command.member.contact})
             .second) {
        return apply(Move{command.member});
    }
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
    for (const auto& [name, value] : command.changes) roster.settings.set(name, value);
    save_roster(std::move(roster));
}

void PoolWriter::set_roles(const std::map<NodeId, Role>& roles) {
    Roster roster = read_roster(table_);
    if (roster.members.empty()) return;  // the founder's own vote comes before the roster
    for (auto& [id, member] : roster.members) {
        const auto role = roles.find(id);
        member.role = role == roles.end() ? Role::member : role->second;
    }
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
