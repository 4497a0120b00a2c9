#include "cli/options.hpp"

#include <CLI/CLI.hpp>

#include <span>

#include "base/number.hpp"
#include "cli/suggestions.hpp"
#include "job/ids.hpp"

namespace grid::cli {
namespace {

// "grid pool backup".
std::string typed_as(const CLI::App& command) {
    const CLI::App* parent = command.get_parent();
    return (parent == nullptr ? "" : typed_as(*parent) + " ") + command.get_name();
}

std::string help_cure(const CLI::App& command) { return fmt::format("type `{} --help`", typed_as(command)); }

const CLI::App& find_command(const CLI::App& parent, std::span<const std::string> words) {
    const auto commands = parent.get_subcommands({});
    if (commands.empty() || words.empty() || words[0].starts_with('-')) return parent;
    Words names;
    for (const CLI::App* command : commands) {
        if (command->get_name() == words[0]) return find_command(*command, words.subspan(1));
        names.push_back(command->get_name());
    }
    throw usage_error(fmt::format("\"{}\" is not a command", words[0]),
                      did_you_mean(typed_as(parent), words[0], names).value_or(help_cure(parent)));
}

void refuse_unknown_option(const CLI::App& command, const Words& words) {
    Words names;
    for (const CLI::Option* option : command.get_options()) {
        for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
    }
    for (const std::string& word : words) {
        if (word == "--") return;
        const std::string typed = word.substr(0, word.find('='));
        if (!typed.starts_with("--") || std::ranges::find(names, typed) != names.end()) continue;
        const auto nearest = likely_name(typed, names);
        throw usage_error(fmt::format("{} is not an option here", typed),
                          nearest ? fmt::format("did you mean {}?", *nearest) : help_cure(command));
    }
}

// Removes and returns the program's words, so that CLI11 never sees them.
Words take_program(const CLI::App& command, std::size_t positionals, Words& words) {
    std::size_t at = 1;
    for (; at < words.size() && words[at] != "--"; ++at) {
        if (!words[at].starts_with('-')) {
            if (positionals-- == 0) break;
        } else if (words[at].find('=') == std::string::npos) {
            const CLI::Option* option = command.get_option_no_throw(words[at]);
            if (option == nullptr || option->get_items_expected_max() > 0) ++at;
        }
    }
    if (at >= words.size()) return {};
    Words program(words.begin() + static_cast<std::ptrdiff_t>(words[at] == "--" ? at + 1 : at), words.end());
    words.resize(at);
    return program;
}

CLI::App& add_command(CLI::App& parent, const char* name, const char* purpose, const char* example) {
    return *parent.add_subcommand(name, purpose)->footer(fmt::format("Example:\n  {}", example));
}

}  // namespace

std::uint32_t parse_count(const std::string& text, std::uint32_t least) {
    if (const auto count = parse_number(text, least, UINT32_MAX)) return *count;
    throw Error(fmt::format("\"{}\" is not a count", text),
                fmt::format("write a whole number from {} up", least));
}

Parser::Parser() : app_(std::make_unique<CLI::App>("grid runs jobs on a pool of equal peers.", "grid")) {
    app_->require_subcommand(0, 1);
    app_->set_version_flag("--version", "grid " GRID_VERSION);
    app_->footer(
        "`grid COMMAND --help` shows a command's options. GRID_DIR picks the node.\n\n"
        "Example:\n  grid run -- hostname");
}

Parser::~Parser() = default;

int Parser::run(Words words) {
    if (words.empty()) {
        std::fputs(app_->help().c_str(), stderr);
        return exit_usage;
    }
    if (words[0] == "help") {
        words.erase(words.begin());
        words.emplace_back("--help");
    }
    const CLI::App& command = find_command(*app_, words);
    if (const auto program = programs_.find(&command); program != programs_.end())
        *program->second.words = take_program(command, program->second.after_words, words);
    try {
        app_->parse(Words(words.rbegin(), words.rend()));
    } catch (const CLI::Success& request) {
        return app_->exit(request);
    } catch (const CLI::ParseError& error) {
        refuse_unknown_option(command, words);
        throw usage_error(error.what(), help_cure(command));
    }
    return status_;
}

Options::Options(Parser& parser, const char* name, const char* purpose, const char* example)
    : parser_(parser), command_(add_command(*parser.app_, name, purpose, example)) {}

Options::Options(Options& family, const char* name, const char* purpose, const char* example)
    : parser_(family.parser_), command_(add_command(family.command_, name, purpose, example)) {
    family.command_.require_subcommand(1);
}

void Options::flag(const char* name, bool& target, const char* help) {
    command_.add_flag(name, target, help);
}

void Options::flag(const char* name, const std::function<void()>& take, const char* help) {
    command_.add_flag_callback(name, take, help);
}

void Options::option(const std::string& name, const char* type, const char* help, const Take& take) {
    const auto each = [name, take](const Words& values) {
        try {
            for (const std::string& value : values) take(value);
        } catch (const Error& error) {
            const std::string place = name.starts_with('-') ? name + ": " : "";
            throw usage_error(place + error.message, error.cure);
        }
        return true;
    };
    command_.add_option(name, each, help)->type_name(type);
}

void Options::repeated(const char* name, const char* type, const char* help, const Take& take) {
    option(name, type, help, take);
    CLI::Option* added = command_.get_option(name);
    if (name[0] != '-') added->expected(1, -1)->allow_extra_args();
    added->take_all();
}

void Options::pairs(const char* name, const char* help, api::Settings& target) {
    repeated(name, "NAME=VALUE", help, [&target](const std::string& pair) {
        const auto equals = pair.find('=');
        if (equals == 0 || equals == std::string::npos)
            throw Error(fmt::format("\"{}\" is not NAME=VALUE", pair), "join the two with = and no spaces");
        target[pair.substr(0, equals)] = pair.substr(equals + 1);
    });
}

void Options::id(const char* help, std::string& target) {
    option("ID", "", help, [&target](const std::string& id) { target = job::Selector::parse(id).text(); });
    require("ID");
}

void Options::ids(Words& target) {
    repeated("ID", "", "A batch (7) or a job (7.0)",
             [&target](const std::string& id) { target.push_back(job::Selector::parse(id).text()); });
}

void Options::program(Words& target, std::size_t positionals) {
    parser_.programs_[&command_] = {positionals, &target};
}

void Options::require(const char* name) { command_.get_option(name)->required(); }

void Options::exclude(const char* name, const char* other) { command_.get_option(name)->excludes(other); }

void Options::on_run(std::function<int()> act) {
    command_.callback([&status = parser_.status_, act = std::move(act)] { status = act(); });
}

}  // namespace grid::cli
