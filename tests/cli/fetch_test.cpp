#include <sys/stat.h>

#include <csignal>

#include "cli/fetch_names.hpp"
#include "node/api/file_messages.hpp"
#include "tests/cli/desk.hpp"

namespace grid::test {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE("a fetched file is named as delivery would name it, and stays inside the folder") {
    struct Row {
        const char *ad, *name, *path;
    };
    const auto row = GENERATE(values<Row>({
        {R"([Iwd = "/"; Out = "/dev/null"])", "stdout", "7.3.out"},
        {R"([Iwd = "/"; Err = "/dev/stderr"])", "stderr", "7.3.err"},
        {R"([Iwd = "/"])", "files/a/b", "a/b"},
        {R"([Iwd = "/s"; Out = "logs/o"])", "stdout", "logs/o"},
        {R"([Iwd = "/s"; Out = "o"; Err = "o"])", "stderr", ""},
        {R"([Iwd = "/s"; Out = "../../etc/o"])", "stdout", "o"},
        {R"([Iwd = "/s/run3"; SubmitFolder = "/s"])", "files/r", "run3/r"},
        {R"([Iwd = "/scratch"; SubmitFolder = "/s"])", "files/r", "r"},
        {R"([Iwd = "/s"; TransferOutputRemaps = "r = kept/r3"])", "files/r", "kept/r3"},
        {R"([Iwd = "/s"; TransferOutputRemaps = "d = /elsewhere"])", "files/d/r", "d/r"},
        {R"([Iwd = "relative"])", "files/r", "r"},
        {R"([Iwd = "/s"])", "files/../r", ""},
        {R"([Iwd = "/s"])", "files//etc/r", ""},
    }));
    CAPTURE(row.ad, row.name);
    CHECK(cli::FetchNames({7, 3}, ad_of(row.ad)).path_of(row.name) == row.path);
}

struct FetchDesk : Desk {
    FetchDesk() {
        node->answer<api::Jobs>(
            {{ad_of("[ProcId = 0; JobStatus = 4]"), ad_of("[ProcId = 1; JobStatus = 4]")}});
        node->answer<api::Collect>({true});
    }

    static api::ResultPart file(job::Proc proc, const std::string& name, const std::string& data) {
        return {.proc = proc, .name = "files/" + name, .data = data};
    }

    // Each name with its content, links not followed.
    std::map<std::string, std::string> files() const {
        std::map<std::string, std::string> found;
        for (const auto& entry : fs::recursive_directory_iterator(home.path())) {
            if (entry.is_regular_file() && !entry.is_symlink())
                found[entry.path().lexically_relative(home.path())] = read_file(entry.path(), mib);
        }
        return found;
    }
    using Files = std::map<std::string, std::string>;
};

TEST_CASE_METHOD(FetchDesk, "fetch replaces nothing, and a second one adds nothing") {
    write("mine.txt", "my own");
    write("mine.7.0.txt", "also mine");
    node->answer<api::Fetch>({{file(0, "mine.txt", "theirs"), file(0, "same", "x"), file(1, "same", "x")}});
    for (int round = 0; round < 2; ++round) {
        const Outcome outcome = grid({"fetch", "7"});
        CHECK(outcome.status == 0);
        CHECK_THAT(outcome.err, Contains("mine.txt is kept as mine.7.0-2.txt"));
        CHECK(files() == Files{{"mine.txt", "my own"},
                               {"mine.7.0.txt", "also mine"},
                               {"mine.7.0-2.txt", "theirs"},
                               {"same", "x"},
                               {"same.7.1", "x"}});
    }
}

TEST_CASE_METHOD(FetchDesk, "fetch follows no link inside its folder") {
    write("outside/kept", "kept");
    fs::create_directory(home / "in");
    fs::create_symlink(home / "outside", home / "in/folder");
    fs::create_symlink(home / "outside/kept", home / "in/file");
    node->answer<api::Fetch>(
        {{file(0, "folder/new", "1"), file(0, "file", "kept"), file(0, "../outside/up", "3")}});
    CHECK(grid({"fetch", "7", "in"}).status == 0);
    CHECK(files() == Files{{"outside/kept", "kept"}, {"in/folder.7.0/new", "1"}, {"in/file.7.0", "kept"}});
}

TEST_CASE_METHOD(FetchDesk,
                 "a file that goes missing half-way is not written, and the pool keeps the batch") {
    const auto [why, status] = GENERATE(table<std::string, int>({{"lost", 1}, {"unavailable", 3}}));
    node->on<api::Fetch>([why = why](const api::Fetch& request) -> api::Fetch::Reply {
        if (request.after.offset == 0)
            return {{{.name = "files/big", .data = "half", .more = true}}, api::Fetch::Cursor{.offset = 4}};
        return {{{.name = "files/big", .missing = why}, file(1, "small", "whole")}};
    });
    const Outcome outcome = grid({"fetch", "7"});
    CHECK(outcome.status == status);
    CHECK_THAT(outcome.err, Contains("(jobs 7.0)"));
    CHECK(files() == Files{{"small", "whole"}});
    CHECK(node->received<api::Collect>().empty());
    grid({"fetch", "--take", "7"});
    CHECK(node->received<api::Collect>().size() == (why == "lost" ? 1 : 0));
}

TEST_CASE_METHOD(FetchDesk, "an interrupted fetch leaves no part of a file") {
    node->answer<api::Fetch>({{{.name = "files/endless", .data = "x", .more = true}}, api::Fetch::Cursor{}});
    const pid_t child = start({"fetch", "7"}, [] { std::signal(SIGTERM, SIG_DFL); });
    node->received<api::Fetch>(2);
    CHECK(files().size() == 1);
    kill(child, SIGTERM);
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(WTERMSIG(status) == SIGTERM);
    CHECK(files().empty());
}

}  // namespace
}  // namespace grid::test
