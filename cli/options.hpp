#pragma once

// The kinds of option that commands have. Only command_line.cpp includes this: CLI11 is slow to compile.

#include <CLI/CLI.hpp>

#include <charconv>

#include "cli/output.hpp"
#include "job/ids.hpp"
#include "node/api/messages.hpp"

namespace grid::cli {

using Words = std::vector<std::string>;
using Take = std::function<void(const std::string&)>;

inline std::uint32_t parse_count(const std::string& text, std::uint32_t least) {
    std::uint32_t count = 0;
    const auto [rest, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (failure == std::errc{} && *rest == '\0' && count >= least) return count;
    throw Error(fmt::format("\"{}\" is not a count", text),
                fmt::format("write a whole number from {} up", least));
}

// As a ClassAd number of `unit`, rounded up. A bare number counts in that unit, as in a submit file.
inline std::string size_in(const std::string& text, std::uint64_t unit) {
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

}  // namespace grid::cli
