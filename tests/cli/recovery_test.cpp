// grid pool, and commands whose node restarts.

#include <pty.h>

#include "cli/backup_file.hpp"
#include "tests/cli/desk.hpp"

namespace grid::test {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Desk, "recover reports first, and acts only on a yes") {
    node->on<api::Recover>([](const api::Recover& request) {
        return api::Recover::Reply{"a", {"Batch 9 may be lost."}, request.confirm ? 1U : 0U};
    });
    const bool terminal = GENERATE(false, true);
    const std::string typed = GENERATE("yes\n", "no\n", "\n");
    std::array<int, 2> ends{};
    REQUIRE((terminal ? openpty(&ends[1], ends.data(), nullptr, nullptr, nullptr) : pipe(ends.data())) == 0);
    const Fd in(ends[0]), keyboard(ends[1]);
    write_all(keyboard, typed, "the answer");
    const Outcome outcome = finish(start({"pool", "recover"}, [&] { dup2(in.get(), STDIN_FILENO); }));
    CHECK_THAT(outcome.out, Catch::StartsWith("Batch 9 may be lost.\n"));
    CHECK((outcome.err.find("Type yes") != std::string::npos) == terminal);
    CHECK(outcome.status == (typed == "yes\n" ? 0 : 1));
    CHECK(node->received<api::Recover>().back().confirm == (typed == "yes\n"));
}

struct BackupDesk : Desk {
    BackupDesk() {
        node->on<api::Backup>([](const api::Backup& request) -> api::Backup::Reply {
            if (request.session == 0) return {5, "first"};
            return {5, "second", api::BackupSummary{.batches = 3}, "roster"};
        });
        node->answer<api::Restore>({6, 1});
        REQUIRE(grid({"pool", "backup", "saved"}).status == 0);
    }
};

TEST_CASE_METHOD(BackupDesk, "restore gives the node the pages that backup got") {
    CHECK_THAT(grid({"pool", "restore", "--dry-run", "--yes", "saved"}).out, Contains("3 batches"));
    CHECK(node->received<api::Restore>().back().page.empty());
    CHECK(grid({"pool", "restore", "--yes", "saved"}).status == 0);
    const auto sent = node->received<api::Restore>();
    CHECK(cli::to_json(std::vector(sent.end() - 2, sent.end())) ==
          R"([{"session":0,"roster":"roster","page":"first","finish":false},)"
          R"({"session":6,"roster":"","page":"second","finish":true}])");
}

TEST_CASE_METHOD(BackupDesk, "a backup that is cut, changed or extended anywhere is refused") {
    const std::string good = read_file(home / "saved", mib);
    const auto refused = [&](const std::string& content) {
        write("bad", content);
        return error_of([&] { cli::BackupFile(home / "bad"); }).code == "invalid";
    };
    CHECK(!refused(good));
    CHECK(refused(good + '\n'));
    for (std::size_t at = 0; at < good.size(); ++at) {
        CAPTURE(at);
        CHECK(refused(good.substr(0, at)));
        CHECK(refused(std::string(good).replace(at, 1, 1, static_cast<char>(good[at] ^ 1))));
    }
}

TEST_CASE_METHOD(BackupDesk, "a backup that fails leaves the last one as it was") {
    const std::string good = read_file(home / "saved", mib);
    node->on<api::Backup>([](const api::Backup& request) -> api::Backup::Reply {
        if (request.session == 0) return {5, "newer"};
        throw Error("the source is gone", "", "unavailable");
    });
    CHECK(grid({"pool", "backup", "saved"}).status == 3);
    CHECK(read_file(home / "saved", mib) == good);
    CHECK(std::distance(std::filesystem::directory_iterator(home.path()), {}) == 1);
    CHECK_THAT(grid({"pool", "backup", "."}).err, Contains("plain file"));
}

TEST_CASE_METHOD(Desk, "a submit whose node restarts is sent again, with its key and its inputs") {
    write("data", "input");
    write("job.sub", "executable = /bin/true\ntransfer_input_files = data\nqueue\n");
    node->answer<api::Upload>({});
    node->answer<api::Reserve>({7});
    // The command's process must not keep the first node's socket open.
    const pid_t child = start({"submit", "job.sub"}, [] { closefrom(STDERR_FILENO + 1); });
    const api::Submit first = node->received<api::Submit>(1).at(0);
    node.reset();
    node.emplace(node_folder.path(), [](FakeNode& fresh) {
        fresh.answer<api::Upload>({});
        fresh.answer<api::Submit>({7, 1});
    });
    CHECK(finish(child).out == "Submitted 1 job as batch 7.\n");
    CHECK(node->received<api::Upload>().at(0).offset == 0);
    CHECK(encode(node->received<api::Submit>().at(0)) == encode(first));
}

TEST_CASE_METHOD(Desk, "wait gives a node that is gone no longer than its own timeout") {
    const pid_t child = start({"wait", "--timeout", "2", "7"}, [] { closefrom(STDERR_FILENO + 1); });
    node->received<api::Wait>(1);
    node.reset();
    const Outcome outcome = finish(child);
    CHECK(outcome.status == 3);
    CHECK_THAT(outcome.err, Contains("no node is running") || Contains("stopped before it answered"));
}

}  // namespace
}  // namespace grid::test
