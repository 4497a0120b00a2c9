// grid invite, and grid config set --nodes.

#include "cli/job_view.hpp"
#include "cli/json.hpp"
#include "cli/site_commands.hpp"
#include "cli/table.hpp"
#include "node/api/client.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

struct Inviting : Query<api::Invite> {
    bool list = false;
    std::optional<std::string> revoke;
};

std::string gifts_of(const api::Invitation& invitation) {
    std::vector<std::string> gifts;
    for (const auto* pairs : {&invitation.attributes, &invitation.settings}) {
        for (const auto& [name, value] : *pairs) gifts.push_back(fmt::format("{}={}", name, value));
    }
    return join(gifts, " ");
}

void print_invitations(const std::vector<api::Invitation>& invitations) {
    Table table({"ID", "KIND", "EXPIRES", "USED", "MADE BY", "NOTE"});
    for (const api::Invitation& each : invitations) {
        table.add({each.id, each.limited ? "limited" : "full", date_text(each.expires),
                   each.uses == 0 ? std::to_string(each.used) : fmt::format("{} of {}", each.used, each.uses),
                   or_dash(each.made_by), gifts_of(each)});
    }
    invitations.empty() ? say("no invitation admits machines now") : print(table.take());
}

void print_revoked(const api::Invitation& invitation) {
    print(fmt::format("Invitation {} admits no more machines.\n", invitation.id));
    if (!invitation.nodes.empty())
        say("those that joined with it stay, until `grid remove` shuts them out: " +
            join(invitation.nodes, ", "));
}

int invite(const Inviting& state) {
    api::Client client(api::node_folder());
    if (state.list) {
        const auto reply = client.call(api::Invitations{});
        state.json ? print_json(reply.invitations) : print_invitations(reply.invitations);
    } else if (state.revoke) {
        const auto reply = client.call(api::Revoke{*state.revoke});
        state.json ? print_json(reply) : print_revoked(reply);
    } else {
        // An earlier release would ignore the flag, and make a full invitation.
        if (state.limited) client.call(api::Invitations{});
        const auto reply = client.call(static_cast<const api::Invite&>(state));
        state.json ? print_json(reply) : print(reply.token + "\n");
    }
    return 0;
}

}  // namespace

void add_invite_command(Parser& parser) {
    Command<Inviting> command(parser, "invite",
                              "Print a token that lets machines join the pool; or list or revoke invitations",
                              "grid invite --limited --attr TIER=teaching --expires 30d");
    auto& state = command.state;
    command.pairs("--attr", "An attribute for the machines that join; repeatable", state.attributes);
    command.pairs("--set", "A node setting for the machines that join; repeatable", state.settings);
    command.flag("--limited", state.limited, "They cannot vote or administer, and their users are NAME@NODE");
    command.option("--expires", "DURATION", "How long it is valid; by default 1d",
                   [&state](const auto& text) {
                       state.expires = std::chrono::duration<double>(parse_duration(text)).count();
                   });
    command.option("--uses", "N", "How many machines it admits; by default any number",
                   [&state](const auto& text) { state.uses = parse_count(text, 1); });
    command.flag("--list", state.list, "List the invitations that still admit machines");
    command.text("--revoke", "ID", "End an invitation, named by its id or its token", state.revoke);
    command.json(state.json);
    command.exclude("--list", "--revoke");
    for (const char* making : {"--attr", "--set", "--limited", "--expires", "--uses"}) {
        command.exclude("--list", making);
        command.exclude("--revoke", making);
    }
    command.on_run(invite);
}

int config_nodes(const api::ConfigNodes& request, bool json) {
    const auto reply = api::Client(api::node_folder()).call(request);
    warn(reply.warning);
    json ? print_json(reply)
         : print(fmt::format("{} the {} {} on {}: {}\n", request.value.empty() ? "Cleared" : "Changed",
                             reply.attribute ? "attribute" : "setting", request.key,
                             counted(reply.nodes.size(), "machine"), join(reply.nodes, ", ")));
    return 0;
}

}  // namespace grid::cli
