// How the commands are typed.

#include "cli/command_line.hpp"

#include <span>

#include "cli/commands.hpp"
#include "cli/options.hpp"
#include "cli/spelling.hpp"

namespace grid::cli {
namespace {

void add_node_flags(auto& command, StartOptions& state) {
    command.text("--name", "NAME", "The node's name; by default the short host name", state.name);
    command.text("--listen", "IP:PORT", "Where peers reach it; port 0 picks a free one, once", state.listen);
    command.pairs("--attr", "An attribute for jobs' requirements; repeatable", state.attributes);
    command.pairs("--set", "A node setting, such as cpus=4; repeatable", state.settings);
}

void add_consent_flags(auto& command, Consent& state) {
    command.flag("-y,--yes", state.yes, "Do not ask for confirmation");
    command.flag("--dry-run", state.dry_run, "Only say what may be lost");
    command.json(state.json);
}

class CommandLine {
public:
    explicit CommandLine(const NodeCommands& node) {
        app_.require_subcommand(0, 1);
        app_.set_version_flag("--version", "grid " GRID_VERSION);
        app_.footer("`grid COMMAND --help` shows a command's options. GRID_DIR picks the node.");
        add_start("up", "Start this machine's node in the background",
                  "grid up --join TOKEN --attr ROOM=lab2", node.up);
        add_start("node", "Run this machine's node in the foreground", "grid node --set cpus=4", node.node);
        add_down(node.down);
        add_restart(node.restart);
        add_invite();
        add_status();
        add_config();
        add_remove();
        add_pool(node.up);
        add_submit();
        add_run();
        add_jobs();
        add_history();
        add_wait();
        add_logs();
        add_fetch();
        add_action("rm", "Remove jobs", "grid rm 7 8.2", remove);
        add_action("hold", "Stop jobs, and keep them in the queue", "grid hold --reason 'wrong data' 7",
                   hold);
        add_action("release", "Let held jobs run again", "grid release --all", release);
        add_eval();
    }

    int run(Words words) {
        if (words.empty()) {
            std::fputs(app_.help().c_str(), stderr);
            return exit_usage;
        }
        if (words[0] == "help") {
            words.erase(words.begin());
            words.emplace_back("--help");
        }
        const CLI::App& command = find_command(app_, words);
        if (command.get_name() == "run") take_program(words);
        try {
            app_.parse(Words(words.rbegin(), words.rend()));
        } catch (const CLI::Success& request) {
            return app_.exit(request);
        } catch (const CLI::ParseError& error) {
            refuse_unknown_option(command, words);
            throw usage_error(error.what(), help_cure(command));
        }
        return status_;
    }

private:
    // "grid pool backup".
    static std::string typed_as(const CLI::App& command) {
        const CLI::App* parent = command.get_parent();
        return (parent == nullptr ? "" : typed_as(*parent) + " ") + command.get_name();
    }

    static std::string help_cure(const CLI::App& command) {
        return fmt::format("type `{} --help`", typed_as(command));
    }

    static const CLI::App& find_command(const CLI::App& parent, std::span<const std::string> words) {
        const auto commands = parent.get_subcommands({});
        if (commands.empty() || words.empty() || words[0].starts_with('-')) return parent;
        Words names;
        for (const CLI::App* command : commands) {
            if (command->get_name() == words[0]) return find_command(*command, words.subspan(1));
            names.push_back(command->get_name());
        }
        const auto nearest = nearest_name(words[0], names);
        throw usage_error(
            fmt::format("\"{}\" is not a command", words[0]),
            nearest ? fmt::format("did you mean `{} {}`?", typed_as(parent), *nearest) : help_cure(parent));
    }

    static void refuse_unknown_option(const CLI::App& command, const Words& words) {
        Words names;
        for (const CLI::Option* option : command.get_options()) {
            for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
        }
        for (const std::string& word : words) {
            if (word == "--") return;
            const std::string typed = word.substr(0, word.find('='));
            if (!typed.starts_with("--") || std::ranges::find(names, typed) != names.end()) continue;
            const auto nearest = nearest_name(typed, names);
            throw usage_error(fmt::format("{} is not an option here", typed),
                              nearest ? fmt::format("did you mean {}?", *nearest) : help_cure(command));
        }
    }

    // The job's words must reach it untouched, so CLI11 never sees them. They begin after "--", or else at
    // the first word that is neither an option nor its value.
    void take_program(Words& words) {
        std::size_t at = 1;
        while (at < words.size() && words[at].starts_with('-') && words[at] != "--") {
            at += words[at].find('=') == std::string::npos ? 2 : 1;
        }
        if (at >= words.size()) return;
        program_.assign(words.begin() + static_cast<std::ptrdiff_t>(words[at] == "--" ? at + 1 : at),
                        words.end());
        words.resize(at);
    }

    void add_start(const char* name, const char* purpose, const char* example,
                   const std::function<int(const StartOptions&)>& start) {
        Command<StartOptions> command(app_, name, purpose, example);
        auto& state = command.state;
        command.text("--join", "TOKEN", "Join a pool, with a token from `grid invite`; otherwise found one",
                     state.join);
        add_node_flags(command, state);
        command.on_run(status_, start);
    }

    void add_down(const std::function<int(bool)>& down) {
        Command<bool> command(app_, "down", "Hand over this node's vote and jobs, and stop it", "grid down");
        command.flag("--now", command.state, "Do not wait for the hand-over");
        command.on_run(status_, down);
    }

    void add_restart(const std::function<int()>& restart) {
        Command<Done> command(app_, "restart",
                              "Restart this node with the grid that is installed now; its jobs go on",
                              "grid restart");
        command.on_run(status_, [restart](Done) { return restart(); });
    }

    void add_invite() {
        Command<api::Invite> command(app_, "invite", "Print a token that lets machines join the pool",
                                     "grid invite --attr TIER=server --uses 20");
        auto& state = command.state;
        command.pairs("--attr", "An attribute for the machines that join; repeatable", state.attributes);
        command.pairs("--set", "A node setting for the machines that join; repeatable", state.settings);
        command.option("--expires", "DURATION", "How long it is valid; by default 1d",
                       [&state](const auto& text) {
                           state.expires = std::chrono::duration<double>(parse_duration(text)).count();
                       });
        command.option("--uses", "N", "How many machines it admits; by default any number",
                       [&state](const auto& text) { state.uses = parse_count(text, 1); });
        command.on_run(status_, invite);
    }

    void add_status() {
        Command<bool> command(app_, "status", "List the pool's nodes", "grid status --json");
        command.json(command.state);
        command.on_run(status_, status);
    }

    void add_config() {
        struct State {
            std::optional<std::string> verb, key, value;
            bool json = false;
        };
        Command<State> command(app_, "config", "Show or change the pool's settings",
                               "grid config set lease 1m");
        command.json(command.state.json);
        command.text("set", "", "The word set, to change a setting", command.state.verb);
        command.text("KEY", "", "The setting", command.state.key);
        command.text("VALUE", "", "Its new value; a list is typed with commas", command.state.value);
        command.on_run(status_, [](const State& state) {
            if (!state.verb) return config({}, state.json);
            if (state.verb == "set" && state.value) return config({{{*state.key, *state.value}}}, state.json);
            throw usage_error("config takes either nothing or `set KEY VALUE`",
                              "for example: grid config set lease 1m");
        });
    }

    void add_remove() {
        Command<Query<api::RemoveNode>> command(app_, "remove", "Shut a machine out of the pool for good",
                                                "grid remove --revoke lab-12");
        command.flag("--revoke", command.state.revoke, "Also end the invitation that admitted it");
        command.flag("--force", command.state.force,
                     "Even if it has the last copy of some inputs or results");
        command.json(command.state.json);
        command.text("NODE", "", "Its name; `grid rm` removes jobs", command.state.name)->required();
        command.on_run(status_, [](const auto& query) { return remove_node(query, query.json); });
    }

    void add_pool(const std::function<int(const StartOptions&)>& up) {
        CLI::App& pool = Command<Done>(app_, "pool", "Back up the pool, or bring it back after a disaster",
                                       "grid pool backup pool.backup")
                             .parser;
        pool.require_subcommand(1);

        Command<Consent> recovery(pool, "recover", "Go on without the voters that are lost",
                                  "grid pool recover --dry-run");
        add_consent_flags(recovery, recovery.state);
        recovery.on_run(status_, recover);

        struct State : Consent {
            std::string file;
            StartOptions node;
        };
        Command<State> saving(pool, "backup", "Save the pool's state, inputs and undelivered results",
                              "grid pool backup pool.backup");
        saving.json(saving.state.json);
        saving.text("FILE", "", "Where to", saving.state.file)->required();
        saving.on_run(status_, [](const State& state) { return backup(state.file, state.json); });

        Command<State> restoring(pool, "restore",
                                 "Make this node the pool of a backup; if none runs, start one as `up` does",
                                 "grid pool restore pool.backup");
        add_consent_flags(restoring, restoring.state);
        add_node_flags(restoring, restoring.state.node);
        restoring.text("FILE", "", "From `grid pool backup`", restoring.state.file)->required();
        restoring.on_run(status_, [up](const State& state) {
            return restore(state.file, state, [&] { up(state.node); });
        });
    }

    void add_submit() {
        Command<SubmitOptions> command(app_, "submit", "Queue the jobs of a submit file",
                                       "grid submit --wait sweep.sub");
        auto& state = command.state;
        command.flag("--dry-run", state.dry_run, "Check the file and show its jobs, but queue nothing");
        command.flag("--wait", state.wait, "Then wait for the jobs, as `grid wait` does");
        command.parser.get_option("--wait")->excludes("--dry-run");
        command.json(state.json);
        command.text("FILE", "", "An HTCondor submit file, or - for stdin", state.file)->required();
        command.on_run(status_, submit);
    }

    void add_run() {
        Command<RunOptions> command(app_, "run", "Run the command after -- in the pool, as if it ran here",
                                    "grid run --memory 2G --input fit.py -- python3 fit.py --seed 1");
        auto& state = command.state;
        const auto request = [&](const char* name, const char* type, const char* help, const char* attribute,
                                 std::string (*source)(const std::string&)) {
            command.option(name, type, help,
                           [=, &state](const auto& text) { state.attributes[attribute] = source(text); });
        };
        request("--cpus", "N", "Cores; by default 1", "RequestCpus",
                [](const std::string& text) { return std::to_string(parse_count(text, 1)); });
        request("--memory", "SIZE", "Memory, such as 2G; a bare number is MiB", "RequestMemory",
                [](const std::string& text) { return size_in(text, mib); });
        request("--disk", "SIZE", "Scratch space, such as 500M; a bare number is KiB", "RequestDisk",
                [](const std::string& text) { return size_in(text, kib); });
        request("--gpus", "N", "GPUs", "RequestGPUs",
                [](const std::string& text) { return std::to_string(parse_count(text, 0)); });
        request("--requirements", "EXPR", "What the machine must satisfy", "Requirements",
                [](const std::string& text) { return classad::Expr::parse(text).text(); });
        command.repeated("--input", "PATH", "A file or folder to send along; repeatable",
                         [&state](const auto& path) {
                             if (path.empty()) throw Error("the path is empty", "name a file or folder");
                             state.inputs.push_back(path);
                         });
        command.on_run(status_, [this](RunOptions& options) {
            if (program_.empty())
                throw usage_error("no command to run", "put it after --, as in `grid run -- hostname`");
            options.command = program_;
            return run_job(options);
        });
    }

    void add_jobs() {
        Command<Query<api::Jobs>> command(app_, "jobs", "List your unfinished jobs, or the named ones",
                                          "grid jobs 7");
        command.flag("--all-users", command.state.all_users, "Everyone's jobs");
        command.json(command.state.json);
        command.ids(command.state.ids);
        command.on_run(status_, [](const auto& query) { return jobs(query, query.json); });
    }

    void add_history() {
        Command<Query<api::History>> command(app_, "history", "List your finished jobs, the latest first",
                                             "grid history --limit 20");
        auto& state = command.state;
        command.option("--limit", "N", "At most this many",
                       [&state](const auto& text) { state.limit = parse_count(text, 1); });
        command.flag("--all-users", state.all_users, "Everyone's jobs");
        command.json(state.json);
        command.ids(state.ids);
        command.on_run(status_, [](const auto& query) { return history(query, query.json); });
    }

    void add_wait() {
        Command<WaitOptions> command(app_, "wait", "Wait for jobs to end; exit 0 if all succeeded",
                                     "grid wait --timeout 2h 7");
        auto& state = command.state;
        command.option("--timeout", "DURATION", "Give up after this long, with exit status 124",
                       [&state](const auto& text) { state.timeout = parse_duration(text); });
        command.json(state.json);
        command.ids(state.ids)->required();
        command.on_run(status_, wait);
    }

    void add_logs() {
        Command<Query<api::Logs>> command(app_, "logs", "Print a job's output", "grid logs --follow 7.0");
        auto& state = command.state;
        command.parser.add_flag_callback(
            "--stderr", [&state] { state.stream = "stderr"; }, "Its stderr, not its stdout");
        command.flag("-f,--follow", state.follow, "Go on until the job ends");
        command.option("--attempt", "N", "That attempt, from 1; by default the latest",
                       [&state](const auto& text) { state.attempt = parse_count(text, 1); });
        const auto take_id = [&state](const auto& text) { state.id = job::Selector::parse(text).text(); };
        command.option("ID", "", "A job (7.0), or a batch of one job (7)", take_id)->required();
        command.json(state.json);
        command.on_run(status_, [](const auto& query) { return logs(query, query.json); });
    }

    void add_fetch() {
        Command<FetchOptions> command(app_, "fetch", "Copy ended jobs' files, stdout and stderr to a folder",
                                      "grid fetch 7 results");
        auto& state = command.state;
        command.flag("--take", state.take, "Then let the pool drop them, and give up their delivery");
        command.json(state.json);
        const auto take_id = [&state](const auto& text) { state.id = job::Selector::parse(text).text(); };
        command.option("ID", "", "A batch (7) or a job (7.0)", take_id)->required();
        command.text("DIR", "", "Made if it is missing; by default the current folder", state.folder);
        command.on_run(status_, [](const FetchOptions& options) {
            if (options.folder.empty())
                throw usage_error("the folder's name is empty", "leave it out, or name one");
            if (!options.take || !job::Selector::parse(options.id).proc) return fetch(options);
            throw usage_error("--take is for a whole batch", "leave out the job's number, or --take");
        });
    }

    void add_action(const char* name, const char* purpose, const char* example,
                    int (*act)(const api::JobAction&, bool)) {
        Command<Query<api::JobAction>> command(app_, name, purpose, example);
        command.flag("--all", command.state.all, "All of your jobs");
        if (act != release)
            command.text("--reason", "TEXT", "Why, for `grid jobs` to show", command.state.reason);
        command.json(command.state.json);
        command.ids(command.state.ids);
        command.on_run(status_, [=](const auto& query) {
            if (query.all == query.ids.empty()) return act(query, query.json);
            throw usage_error(fmt::format("{} takes either ids or --all", name),
                              fmt::format("for example: {}", example));
        });
    }

    void add_eval() {
        Command<Query<api::Eval>> command(app_, "eval", "Evaluate a ClassAd expression; needs no node",
                                          "grid eval --target '[Memory = 4096]' -- 'Memory >= 2048'");
        command.text("--my", "AD", "The expression's own ad, such as '[RequestCpus = 2]'", command.state.my);
        command.text("--target", "AD", "The other ad", command.state.target);
        command.json(command.state.json);
        command.text("EXPR", "", "Put -- before one that begins with -", command.state.expr)->required();
        command.on_run(status_, [](const auto& query) { return eval(query, query.json); });
    }

    CLI::App app_{"grid runs jobs on a pool of equal peers.", "grid"};
    Words program_;  // of `grid run`
    int status_ = 0;
};

}  // namespace

int run(int argc, char** argv, const NodeCommands& node_commands) {
    try {
        const int status = CommandLine(node_commands).run({argv + std::min(argc, 1), argv + argc});
        flush_output();
        return status;
    } catch (const Error& error) {
        return report(error);
    } catch (const std::exception& failure) {
        return report({failure.what(), "", "system"});
    }
}

}  // namespace grid::cli
