#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "cli/command_line.hpp"
#include "cli/json.hpp"
#include "tests/node/api/fake_node.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

namespace grid::test {

struct Outcome {
    int status = 0;
    std::string out, err;
};

// A user's folder, in which commands are typed, and a node that answers as the test says. Each command
// has a process of its own, since it takes over stdout and signals.
class Desk {
public:
    using Words = std::vector<std::string>;

    TempFolder home, node_folder;
    std::optional<FakeNode> node{std::in_place, node_folder.path(),
                                 [](FakeNode& fake) { fake.answer<api::Config>({}); }};

    void write(const std::string& name, const std::string& text) const {
        std::filesystem::create_directories(std::filesystem::path(home / name).parent_path());
        std::ofstream(home / name) << text;
    }

    // `prepare` runs in the new process, just before the command.
    pid_t start(
        const Words& words, const std::function<void()>& prepare = [] {}) const {
        std::fflush(nullptr);
        const pid_t child = fork();
        if (child != 0) return child;
        dup2(open_file(node_folder / "out", O_WRONLY | O_CREAT | O_TRUNC).get(), STDOUT_FILENO);
        dup2(open_file(node_folder / "err", O_WRONLY | O_CREAT | O_TRUNC).get(), STDERR_FILENO);
        setenv("GRID_DIR", node_folder.path().c_str(), 1);
        std::filesystem::current_path(home.path());
        prepare();
        const int status = run(words);
        std::fflush(stdout);
        _exit(status);
    }

    Outcome finish(pid_t child) const {
        int status = 0;
        REQUIRE(waitpid(child, &status, 0) == child);
        REQUIRE(WIFEXITED(status));
        return {WEXITSTATUS(status), read_file(node_folder / "out", gib),
                read_file(node_folder / "err", gib)};
    }

    Outcome grid(const Words& words) const { return finish(start(words)); }

private:
    static int run(Words words) {
        words.insert(words.begin(), "grid");
        std::vector<char*> argv;
        for (std::string& word : words) argv.push_back(word.data());
        const auto show = [](const cli::StartOptions& options) {
            cli::print(join({options.join.value_or("-"), options.name.value_or("-"),
                             cli::to_json(options.attributes), cli::to_json(options.settings)},
                            " "));
            return 0;
        };
        const auto down = [](bool now) { return now ? 11 : 10; };
        return cli::run(static_cast<int>(argv.size()), argv.data(), {show, show, down, [] { return 12; }});
    }
};

inline job::PlainAd ad_of(std::string_view source) { return job::to_plain(classad::Ad::parse(source)); }

}  // namespace grid::test
