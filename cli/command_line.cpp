// How the commands for nodes and the pool are typed.

#include "cli/command_line.hpp"

#include "cli/commands.hpp"
#include "cli/compat.hpp"
#include "cli/exec.hpp"
#include "cli/options.hpp"
#include "cli/session.hpp"
#include "cli/site_commands.hpp"
#include "cli/suggestions.hpp"
#include "cli/users.hpp"
#include "job/paths.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

void add_node_flags(Options& command, StartOptions& state) {
    command.text("--name", "NAME", "The node's name; by default the short host name", state.name);
    command.text("--listen", "IP:PORT", "Where peers reach it; port 0 picks a free one, once", state.listen);
    command.pairs("--attr", "An attribute for jobs' requirements; repeatable", state.attributes);
    command.pairs("--set", "A node setting, such as cpus=4; repeatable", state.settings);
}

void add_consent_flags(Options& command, Consent& state) {
    command.flag("-y,--yes", state.yes, "Do not ask for confirmation");
    command.flag("--dry-run", state.dry_run, "Only say what may be lost");
    command.json(state.json);
}

void add_start(Parser& parser, const char* name, const char* purpose, const char* example,
               const std::function<int(const StartOptions&)>& start) {
    Command<StartOptions> command(parser, name, purpose, example);
    auto& state = command.state;
    command.text("--join", "TOKEN", "Join a pool, with a token from `grid invite`; otherwise found one",
                 state.join);
    command.text("--join-file", "FILE",
                 "The same, if this machine has no node yet, or only a cloned one; never found a pool",
                 state.join_file);
    command.exclude("--join", "--join-file");
    add_node_flags(command, state);
    command.on_run([start](const StartOptions& options) {
        if (api::is_remote())
            throw Error{"a node would hide the login in " + api::node_folder(),
                        "type `grid logout` first, or set GRID_DIR to another folder"};
        return start(options);
    });
}

void add_down(Parser& parser, const std::function<int(bool)>& down) {
    Command<bool> command(parser, "down", "Hand over this node's vote and jobs, and stop it", "grid down");
    command.flag("--now", command.state, "Do not wait for the hand-over");
    command.on_run(down);
}

void add_restart(Parser& parser, const std::function<int()>& restart) {
    Command<Done> command(parser, "restart",
                          "Restart this node with the grid that is installed now; its jobs go on",
                          "grid restart");
    command.on_run([restart](Done) { return restart(); });
}

void add_doctor(Parser& parser, const std::function<int(bool)>& doctor) {
    Command<bool> command(parser, "doctor", "Say what this machine can and cannot do, with the cure for each",
                          "sudo grid doctor");
    command.json(command.state);
    command.on_run(doctor);
}

void add_status(Parser& parser) {
    Command<bool> command(parser, "status", "List the pool's nodes", "grid status --json");
    command.json(command.state);
    command.on_run(status);
}

void add_config(Parser& parser) {
    struct State {
        std::optional<std::string> verb, key, value, nodes;
        bool json = false;
    };
    Command<State> command(parser, "config", "Show or change the pool's settings",
                           "grid config set lease 1m");
    command.json(command.state.json);
    command.text("--nodes", "EXPR", "Change a node setting or an attribute of the machines that match",
                 command.state.nodes);
    command.text("set", "", "The word set, to change a setting", command.state.verb);
    command.text("KEY", "", "The setting", command.state.key);
    command.text("VALUE", "", "Its new value; a list is typed with commas", command.state.value);
    command.on_run([](const State& state) {
        if (!state.verb && !state.nodes) return config({}, state.json);
        if (state.verb == "set" && state.value && state.nodes)
            return config_nodes({*state.nodes, *state.key, *state.value}, state.json);
        if (state.verb == "set" && state.value) return config({{{*state.key, *state.value}}}, state.json);
        throw usage_error("config takes either nothing or `set KEY VALUE`",
                          did_you_mean("grid config", state.verb.value_or(""), {"set"})
                              .value_or("for example: grid config set lease 1m"));
    });
}

void add_remove(Parser& parser) {
    Command<Query<api::RemoveNode>> command(parser, "remove", "Shut a machine out of the pool for good",
                                            "grid remove --revoke lab-12");
    command.flag("--revoke", command.state.revoke, "Also end the invitation that admitted it");
    command.flag("--force", command.state.force, "Even if it has the last copy of some inputs or results");
    command.json(command.state.json);
    command.text("NODE", "", "Its name; `grid rm` removes jobs", command.state.name);
    command.require("NODE");
    command.on_run([](const auto& query) { return remove_node(query, query.json); });
}

void add_pool(Parser& parser, const std::function<int(const StartOptions&)>& up) {
    Options pool(parser, "pool", "Back up the pool, or bring it back after a disaster",
                 "grid pool backup pool.backup");

    Command<Consent> recovery(pool, "recover", "Go on without the voters that are lost",
                              "grid pool recover --dry-run");
    add_consent_flags(recovery, recovery.state);
    recovery.on_run(recover);

    struct State : Consent {
        std::string file;
        StartOptions node;
    };
    Command<State> saving(pool, "backup", "Save the pool's state, inputs and undelivered results",
                          "grid pool backup pool.backup");
    saving.json(saving.state.json);
    saving.text("FILE", "", "Where to", saving.state.file);
    saving.require("FILE");
    saving.on_run([](const State& state) { return backup(state.file, state.json); });

    Command<State> restoring(pool, "restore",
                             "Make this node the pool of a backup; if none runs, start one as `up` does",
                             "grid pool restore pool.backup");
    add_consent_flags(restoring, restoring.state);
    add_node_flags(restoring, restoring.state.node);
    restoring.text("FILE", "", "From `grid pool backup`", restoring.state.file);
    restoring.require("FILE");
    restoring.on_run(
        [up](const State& state) { return restore(state.file, state, [&] { up(state.node); }); });
}

void add_eval(Parser& parser) {
    Command<Query<api::Eval>> command(parser, "eval", "Evaluate a ClassAd expression; needs no node",
                                      "grid eval --target '[Memory = 4096]' -- 'Memory >= 2048'");
    command.text("--my", "AD", "The expression's own ad, such as '[RequestCpus = 2]'", command.state.my);
    command.text("--target", "AD", "The other ad", command.state.target);
    command.json(command.state.json);
    command.text("EXPR", "", "Put -- before one that begins with -", command.state.expr);
    command.require("EXPR");
    command.on_run([](const auto& query) { return eval(query, query.json); });
}

void add_commands(Parser& parser, const NodeCommands& node) {
    add_start(parser, "up", "Start this machine's node in the background",
              "grid up --join TOKEN --attr ROOM=lab2", node.up);
    add_start(parser, "node", "Run this machine's node in the foreground", "grid node --set cpus=4",
              node.node);
    add_down(parser, node.down);
    add_restart(parser, node.restart);
    add_invite_command(parser);
    add_user_commands(parser);
    add_status(parser);
    add_config(parser);
    add_draining_commands(parser);
    add_pause_command(parser);
    add_remove(parser);
    add_doctor(parser, node.doctor);
    add_image_command(parser);
    add_compat_command(parser);
    add_pool(parser, node.up);
    add_job_commands(parser);
    add_shell_command(parser);
    add_forward_command(parser);
    add_exec_command(parser);
    add_eval(parser);
}

int run_as(std::string_view name, const Words& words, const NodeCommands& node_commands) {
    if (const auto alias = std::ranges::find(aliases(), name, &Alias::name); alias != aliases().end())
        return alias->run(words);
    Parser parser;
    add_commands(parser, node_commands);
    return parser.run(words);
}

}  // namespace

int run(int argc, char** argv, const NodeCommands& node_commands) {
    try {
        const int status = run_as(job::base_name(argc > 0 ? argv[0] : ""),
                                  {argv + std::min(argc, 1), argv + argc}, node_commands);
        flush_output();
        return status;
    } catch (const Error& error) {
        return report(error);
    } catch (const std::exception& failure) {
        return report({failure.what(), "", "system"});
    }
}

}  // namespace grid::cli
