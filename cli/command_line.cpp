// How the commands are typed. This is the only file that sees CLI11, which is slow to compile.

#include "cli/command_line.hpp"

#include <CLI/CLI.hpp>

#include <charconv>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/spelling.hpp"
#include "job/ids.hpp"

namespace grid::cli {
namespace {

using Words = std::vector<std::string>;
using Take = std::function<void(const std::string&)>;

std::uint32_t parse_count(const std::string& text, std::uint32_t least) {
    std::uint32_t count = 0;
    const auto [rest, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (failure == std::errc{} && *rest == '\0' && count >= least) return count;
    throw Error(fmt::format("\"{}\" is not a count", text),
                fmt::format("write a whole number from {} up", least));
}

// As a ClassAd number of `unit`, rounded up. A bare number counts in that unit, as in a submit file.
std::string size_in(const std::string& text, std::uint64_t unit) {
    return std::to_string((parse_size(text, unit) + unit - 1) / unit);
}

// One command's options. They write into `state`, which lives as long as the parser.
template <class State>
class Command {
public:
    Command(CLI::App& app, const char* name, const char* purpose, const char* example)
        : parser(*app.add_subcommand(name, purpose)) {
        parser.footer(fmt::format("Example:\n  {}", example));
    }

    void flag(const char* name, bool& target, const char* help) { parser.add_flag(name, target, help); }
    void json(bool& target) { flag("--json", target, "Print JSON"); }

    // An Error from `take` becomes a usage error.
    CLI::Option* option(const std::string& name, const char* type, const char* help, const Take& take) {
        const auto each = [name, take](const Words& values) {
            try {
                for (const std::string& value : values) take(value);
            } catch (const Error& error) {
                const std::string place = name.starts_with('-') ? name + ": " : "";
                throw usage_error(place + error.message, error.cure);
            }
            return true;
        };
        return parser.add_option(name, each, help)->type_name(type);
    }

    CLI::Option* text(const char* name, const char* type, const char* help, auto& target) {
        return option(name, type, help, [&target](const std::string& value) { target = value; });
    }

    void repeated(const char* name, const char* type, const char* help, const Take& take) {
        option(name, type, help, take)->take_all();
    }

    void pairs(const char* name, const char* help, api::Settings& target) {
        repeated(name, "NAME=VALUE", help, [&target](const std::string& pair) {
            const auto equals = pair.find('=');
            if (equals == 0 || equals == std::string::npos) {
                throw Error(fmt::format("\"{}\" is not NAME=VALUE", pair),
                            "join the two with = and no spaces");
            }
            target[pair.substr(0, equals)] = pair.substr(equals + 1);
        });
    }

    CLI::Option* ids(Words& target) {
        const auto take = [&target](const std::string& id) {
            target.push_back(job::Selector::parse(id).text());
        };
        return option("ID", "", "A batch (7) or a job (7.0)", take)
            ->expected(1, -1)
            ->allow_extra_args()
            ->take_all();
    }

    // `act` runs only after the whole line has been parsed and found right.
    void on_run(int& status, std::function<int(State&)> act) {
        parser.callback([&status, act = std::move(act), held = held_] { status = act(*held); });
    }

private:
    std::shared_ptr<State> held_ = std::make_shared<State>();

public:
    CLI::App& parser;
    State& state = *held_;
};

// An API request, and how to show its reply.
template <class Request>
struct Query : Request {
    bool json = false;
};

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
        add_invite();
        add_status();
        add_config();
        add_submit();
        add_run();
        add_jobs();
        add_history();
        add_wait();
        add_logs();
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
        const CLI::App& command = find_command(words[0]);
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
    std::string help_cure(const CLI::App& command) const {
        return fmt::format("type `grid {}--help`", &command == &app_ ? "" : command.get_name() + " ");
    }

    const CLI::App& find_command(const std::string& word) const {
        if (word.starts_with('-')) return app_;
        Words names;
        for (const CLI::App* command : app_.get_subcommands({})) {
            if (command->get_name() == word) return *command;
            names.push_back(command->get_name());
        }
        const auto nearest = nearest_name(word, names);
        throw usage_error(fmt::format("\"{}\" is not a command", word),
                          nearest ? fmt::format("did you mean `grid {}`?", *nearest) : help_cure(app_));
    }

    void refuse_unknown_option(const CLI::App& command, const Words& words) const {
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
        command.text("--name", "NAME", "The node's name; by default the short host name", state.name);
        command.text("--listen", "IP:PORT", "Where peers reach it; port 0 picks a free one, once",
                     state.listen);
        command.pairs("--attr", "An attribute for jobs' requirements; repeatable", state.attributes);
        command.pairs("--set", "A node setting, such as cpus=4; repeatable", state.settings);
        command.on_run(status_, start);
    }

    void add_down(const std::function<int(bool)>& down) {
        Command<bool> command(app_, "down", "Hand over this node's vote and jobs, and stop it", "grid down");
        command.flag("--now", command.state, "Do not wait for the hand-over");
        command.on_run(status_, down);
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
