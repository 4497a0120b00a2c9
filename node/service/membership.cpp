#include "node/service/membership.hpp"

#include "node/api/member_messages.hpp"
#include "node/coordinator/requests.hpp"
#include "node/settings.hpp"

namespace grid::node {
namespace {

constexpr std::size_t contacts_in_token = 3;

// This node, then others that are likely to be up when the token is used.
std::vector<gossip::Contact> contacts_of(const Context& context) {
    const auto& members = context.view.roster().members;
    std::vector<gossip::Contact> contacts{
        {context.view.advert(context.self)->address, members.at(context.self).contact.key}};
    for (const auto& [id, member] : members) {
        const bool dependable =
            id != context.self && member.role != store::Role::member && context.view.staying(id);
        if (dependable && contacts.size() < contacts_in_token) contacts.push_back(member.contact);
    }
    return contacts;
}

void invite(Context& context, const Client& client, const api::Invite& request,
            const Then<api::Invite::Reply>& then) {
    require_admin(client, "invite machines");
    if (request.limited) context.view.roster().require_format(4, "a limited invitation");
    Settings checked;
    checked.merge(request.settings, request.attributes);
    const gossip::Token token{context.view.roster().pool, contacts_of(context),
                              context.environment.random_secret()};
    const store::Invitation invitation{.secret_hash = store::hash_of_secret(token.secret),
                                       .valid_for = from_seconds(request.expires, "expires"),
                                       .uses = request.uses,
                                       .attributes = request.attributes,
                                       .settings = request.settings,
                                       .limited = request.limited,
                                       .made_by = client.caller.name,
                                       .proof_key = store::proof_key_of(token.secret)};
    context.coordinator.ask(Propose{invitation}, or_fail(then, [then, token](const Propose::Reply&) {
                                then(api::Invite::Reply{gossip::format_token(token)});
                            }));
}

api::Invitation shown(const store::Invitation& stored, const store::Roster& roster) {
    api::Invitation invitation{.id = store::invitation_id(stored.secret_hash),
                               .limited = stored.limited,
                               .made = stored.made_at / 1s,
                               .expires = (stored.made_at + stored.valid_for) / 1s,
                               .made_by = stored.made_by,
                               .uses = stored.uses,
                               .used = stored.used,
                               .attributes = stored.attributes,
                               .settings = stored.settings};
    for (const auto& [id, member] : roster.members) {
        if (member.invitation == stored.secret_hash) invitation.nodes.push_back(member.name);
    }
    std::ranges::sort(invitation.nodes);
    return invitation;
}

void list_invitations(Context& context, const Client& client, api::Invitations /*request*/,
                      const Then<api::Invitations::Reply>& then) {
    require_admin(client, "list invitations");
    context.view.roster().require_format(4, "listing invitations");
    context.coordinator.ask(ListInvitations{},
                            or_fail(then, [&context, then](const ListInvitations::Reply& open) {
                                api::Invitations::Reply reply;
                                for (const store::Invitation& each : open)
                                    reply.invitations.push_back(shown(each, context.view.roster()));
                                then(std::move(reply));
                            }));
}

void withdraw(Context& context, const Client& client, const api::Revoke& request,
              const Then<api::Invitation>& then) {
    require_admin(client, "revoke invitations");
    context.view.roster().require_format(4, "revoking an invitation");
    const std::string id =
        request.id.find("grid") != std::string::npos
            ? store::invitation_id(store::hash_of_secret(gossip::parse_token(request.id).secret))
            : printable(trim(request.id).substr(0, 20));
    context.coordinator.ask(
        ListInvitations{id}, or_fail(then, [&context, id, then](const ListInvitations::Reply& found) {
            if (id.empty() || found.empty())
                throw Error{fmt::format("the pool has no invitation \"{}\"", id),
                            "`grid invite --list` shows their ids", "not_found"};
            context.coordinator.ask(Propose{store::Revoke{found.front().secret_hash}},
                                    or_fail(then, [then, reply = shown(found.front(), context.view.roster())](
                                                      const Propose::Reply&) { then(reply); }));
        }));
}

// Returns whether the key is an attribute's.
bool check_change(const api::ConfigNodes& request) {
    if (store::PoolSettings{}.shown().contains(lower(request.key)))
        throw Error{fmt::format("{} is a setting of the whole pool", request.key), "leave out --nodes"};
    Settings checked;
    checked.assign(request.key, request.value);
    return !Settings::is_setting(request.key);
}

void configure(Context& context, const Client& client, const api::ConfigNodes& request,
               const Then<api::ConfigNodes::Reply>& then) {
    require_admin(client, "change machines' settings");
    const store::Roster& roster = context.view.roster();
    roster.require_format(4, "changing machines' settings");
    api::ConfigNodes::Reply reply{.attribute = check_change(request)};
    const classad::Expr wanted = classad::Expr::parse(request.nodes);
    store::ConfigureNodes command{.key = request.key, .value = request.value};
    std::vector<std::string> unknown;
    for (const auto& [id, member] : roster.members) {
        const Advert* advert = context.view.advert(id);
        job::Attributes attributes = advert != nullptr ? advert->attributes : job::Attributes{};
        attributes["Name"] = attributes["Machine"] = classad::quote(member.name);
        if (classad::evaluate(wanted, job::to_ad(attributes)).is_true()) {
            command.nodes.push_back(id);
            reply.nodes.push_back(member.name);
        } else if (advert == nullptr) {
            unknown.push_back(member.name);
        }
    }
    if (reply.nodes.empty())
        throw Error{
            "no machine matches " + printable(request.nodes.substr(0, 200)),
            R"(text needs quotes, as in --nodes 'Zone == "lab2"'; `grid status --json` shows the attributes)",
            "not_found"};
    std::ranges::sort(reply.nodes);
    if (!unknown.empty())
        reply.warning = "these are down, and could be matched only by Name: " + join(unknown, ", ");
    context.coordinator.ask(Propose{command},
                            or_fail(then, [then, reply](const Propose::Reply&) { then(reply); }));
}

}  // namespace

void serve_membership(Context& context, Ops& ops) {
    ops.serve<api::Invite>(std::bind_front(invite, std::ref(context)));
    ops.serve<api::Invitations>(std::bind_front(list_invitations, std::ref(context)));
    ops.serve<api::Revoke>(std::bind_front(withdraw, std::ref(context)));
    ops.serve<api::ConfigNodes>(std::bind_front(configure, std::ref(context)));
}

}  // namespace grid::node
