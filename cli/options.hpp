#pragma once

// The kinds of option that commands have. Only options.cpp includes CLI11, which is slow to compile.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cli/output.hpp"
#include "node/api/messages.hpp"

namespace CLI {
class App;
}

namespace grid::cli {

using Words = std::vector<std::string>;
using Take = std::function<void(const std::string&)>;

// Throws Error.
std::uint32_t parse_count(const std::string& text, std::uint32_t least);

class Parser {
public:
    Parser();
    ~Parser();
    // Runs the command that the words name, and returns its exit status. Throws Error.
    int run(Words words);

private:
    friend class Options;
    // Where a command's last words, which are another program's, begin and go.
    struct Program {
        std::size_t after_words = 0;
        Words* words = nullptr;
    };

    std::unique_ptr<CLI::App> app_;
    std::map<const CLI::App*, Program> programs_;
    int status_ = 0;
};

// One command's options. Their targets must live as long as the parser. A name without a dash is positional.
// An Error from a `take` becomes a usage error.
class Options {
public:
    Options(Parser& parser, const char* name, const char* purpose, const char* example);
    // One of the commands under `family`, as in `grid pool backup`.
    Options(Options& family, const char* name, const char* purpose, const char* example);

    void flag(const char* name, bool& target, const char* help);
    void flag(const char* name, const std::function<void()>& take, const char* help);
    void json(bool& target) { flag("--json", target, "Print JSON"); }

    void option(const std::string& name, const char* type, const char* help, const Take& take);
    void text(const char* name, const char* type, const char* help, auto& target) {
        option(name, type, help, [&target](const std::string& value) { target = value; });
    }
    // An option that may be given many times, or a positional that takes many words.
    void repeated(const char* name, const char* type, const char* help, const Take& take);
    void pairs(const char* name, const char* help, api::Settings& target);
    // Both are named ID.
    void id(const char* help, std::string& target);
    void ids(Words& target);
    // A program's words must reach it untouched. They begin after "--", or else at the first word that is
    // neither an option, nor its value, nor one of the first `positionals`.
    void program(Words& target, std::size_t positionals = 0);

    void require(const char* name);
    void exclude(const char* name, const char* other);

protected:
    void on_run(std::function<int()> act);

private:
    Parser& parser_;
    CLI::App& command_;
};

template <class State>
class Command : public Options {
public:
    using Options::Options;

    // `act` runs only after the whole line has been parsed and found right.
    void on_run(std::function<int(State&)> act) {
        Options::on_run([act = std::move(act), held = held_] { return act(*held); });
    }

private:
    std::shared_ptr<State> held_ = std::make_shared<State>();

public:
    State& state = *held_;
};

// An API request, and how to show its reply.
template <class Request>
struct Query : Request {
    bool json = false;
};

void add_job_commands(Parser& parser);

}  // namespace grid::cli
