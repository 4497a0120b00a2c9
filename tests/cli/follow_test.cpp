// grid wait, logs and run.

#include <atomic>
#include <csignal>

#include "job/program.hpp"
#include "tests/cli/desk.hpp"

namespace grid::test {
namespace {

using Catch::Contains;

// Serves three bytes at a time.
api::Logs::Reply piece_of(const std::string& text, const api::Logs& request, std::uint32_t attempt) {
    const std::string data = text.substr(std::min(request.offset, text.size()), 3);
    return {data, request.offset + data.size(), request.offset + data.size() >= text.size(), attempt};
}

TEST_CASE_METHOD(Desk, "wait goes on through slices and an outage, which it mentions once") {
    node->on<api::Wait>([calls = 0](const api::Wait&) mutable -> api::Wait::Reply {
        if (++calls <= 3) throw Error("no majority", "", calls == 1 ? "timeout" : "unavailable");
        return {.succeeded = 2, .notes = {"a.txt was renamed"}};
    });
    const Outcome outcome = grid({"wait", "7"});
    CHECK(outcome.status == 0);
    CHECK(outcome.err ==
          "grid: no majority; still waiting\ngrid: a.txt was renamed\ngrid: 2 jobs succeeded\n");
    CHECK(node->received<api::Wait>().at(0).timeout == 30);
    CHECK(!node->received<api::Wait>().at(0).ads);
}

TEST_CASE_METHOD(Desk, "wait's exit status") {
    SECTION("a held job") {
        node->answer<api::Wait>({.jobs = {ad_of("[ProcId = 0]")}, .next = "more", .succeeded = 1, .held = 1});
        node->answer<api::Jobs>({{ad_of("[ProcId = 1]")}});
        const Outcome outcome = grid({"wait", "--json", "7"});
        CHECK(outcome.status == 1);
        CHECK(outcome.out == "[\n{\"ProcId\":0},\n{\"ProcId\":1}\n]\n");
    }
    SECTION("the time is up") {
        node->on<api::Wait>([](const auto&) -> api::Wait::Reply { throw Error("not yet", "", "timeout"); });
        CHECK(grid({"wait", "--timeout", "0", "7"}).status == 124);
    }
}

TEST_CASE_METHOD(Desk, "logs stops at what has been written so far") {
    node->on<api::Logs>([](const api::Logs& request) {
        api::Logs::Reply reply = piece_of(request.stream + " so far", request, 2);
        reply.end = false;
        return reply;
    });
    CHECK(grid({"logs", "--stderr", "7.0"}).out == "stderr so far");
    CHECK(node->received<api::Logs>().back().attempt == 2);
}

TEST_CASE_METHOD(Desk, "logs --follow goes on into the next attempt, unless one was named") {
    std::uint32_t attempt = 1;
    node->on<api::Logs>([&](const api::Logs& request) {
        const std::uint32_t shown = request.attempt != 0 ? request.attempt : attempt;
        return piece_of(shown == 1 ? "first\n" : "the second\n", request, shown);
    });
    node->on<api::Wait>([&](const auto&) -> api::Wait::Reply {
        if (std::exchange(attempt, 2) == 1) throw Error("not yet", "", "timeout");
        return {.succeeded = 1};
    });
    const Outcome outcome = grid({"logs", "--follow", "7"});
    CHECK(outcome.out == "first\nthe second\n");
    CHECK_THAT(outcome.err, Contains("attempt 2"));
    CHECK(grid({"logs", "--follow", "--attempt", "1", "7"}).out == "first\n");
}

TEST_CASE_METHOD(Desk, "logs --follow shows the end of an attempt that was over before it looked again") {
    node->on<api::Logs>([](const api::Logs& request) {
        static const Words texts{"first\n", "second\n", "third\n"};
        static std::uint32_t latest = 1;
        const std::uint32_t shown = request.attempt != 0 ? request.attempt : std::exchange(latest, 3);
        return piece_of(texts.at(shown - 1), request, shown);
    });
    node->answer<api::Wait>({.succeeded = 1});
    CHECK(grid({"logs", "--follow", "7"}).out == "first\nsecond\nthird\n");
}

struct RunDesk : Desk {
    RunDesk() {
        node->answer<api::Upload>({});
        node->answer<api::Submit>({7, 1});
        node->answer<api::Remove>({1});
    }

    void ends_as(std::string_view ad) {
        node->on<api::Logs>(
            [](const api::Logs& request) { return piece_of(request.stream + "\n", request, 1); });
        node->answer<api::Wait>({.jobs = {ad_of(ad)}});
    }

    classad::Ad submitted() {
        return job::BatchReader(std::make_shared<job::Batch>(*node->received<api::Submit>().back().batch))
            .ad(7, 0);
    }

    bool removed() { return node->received<api::Remove>().at(0).ids == Words{"7.0"}; }
};

TEST_CASE_METHOD(RunDesk, "run relays both streams and the exit status") {
    const auto [ad, status] =
        GENERATE(table<std::string, int>({{"[JobStatus = 4; ExitCode = 3]", 3},
                                          {"[JobStatus = 4; ExitBySignal = true; ExitSignal = 9]", 137}}));
    ends_as(ad);
    const Outcome outcome = grid({"run", "--", "true"});
    CHECK(outcome.status == status);
    CHECK(outcome.out == "stdout\n");
    CHECK(outcome.err == (status == 3 ? "stderr\n" : "stderr\ngrid: job 7.0 was ended by signal 9\n"));
    CHECK(node->received<api::Remove>().empty());
}

TEST_CASE_METHOD(RunDesk, "run passes the command's words on untouched") {
    ends_as("[JobStatus = 4]");
    Words words = GENERATE(Words{"run", "--memory", "1.5G", "--cpus=2", "--", "echo"},
                           Words{"run", "--cpus=2", "--memory", "1536", "echo"});
    const Words arguments{"[a,b]", "", "--", "--help", "it's", "jobs"};
    words.insert(words.end(), arguments.begin(), arguments.end());
    REQUIRE(grid(words).status == 0);
    CHECK(job::arguments_of(submitted()) == arguments);
    CHECK(submitted().find("RequestMemory")->text() == "1536");
    CHECK(submitted().find("RequestCpus")->text() == "2");
}

TEST_CASE_METHOD(RunDesk, "run sends a program only if the worker would lack it") {
    ends_as("[JobStatus = 4]");
    write("mine", "");
    write("sh", "");
    const std::map<std::string, bool> sent{{"./mine", true},      {"mine", true},
                                           {home / "mine", true}, {"sh", false},
                                           {"/bin/sh", false},    {home / "only-there", false},
                                           {"only-there", false}};
    for (const auto& [program, wanted] : sent) {
        CAPTURE(program);
        REQUIRE(grid({"run", "--", program}).status == 0);
        CHECK(node->received<api::Submit>().back().uploaded == (wanted ? 1 : 0));
    }
    CHECK_THAT(grid({"run", "--", "./gone"}).err, Contains("gone does not exist"));
}

TEST_CASE_METHOD(RunDesk, "run says why its job is held, and removes it") {
    ends_as("[JobStatus = 5; HoldReason = \"no such program\"]");
    node->answer<api::Logs>({.end = true});
    const Outcome outcome = grid({"run", "--", "true"});
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err, Contains("no such program"));
    CHECK(removed());
}

TEST_CASE_METHOD(RunDesk, "run tells of a crash before what followed from it") {
    ends_as("[JobStatus = 4; ExitCode = 3; ResultNote = \"it did not write a.csv\"]");
    CHECK(grid({"run", "--", "true"}).err ==
          "stderr\ngrid: job 7.0 exited with status 3\ngrid: warning: it did not write a.csv\n");
}

TEST_CASE_METHOD(RunDesk, "run says why its job waits") {
    std::atomic<bool> asked = false;
    ends_as("[JobStatus = 3]");
    node->on<api::Logs>([&](const auto&) -> api::Logs::Reply {
        if (!asked) throw Error("no majority", "", "unavailable");
        return {.end = true};
    });
    node->on<api::Jobs>([&](const auto&) -> api::JobPage {
        asked = true;
        return {{ad_of("[JobStatus = 1; WaitReason = \"no machine has 99 cores\"]")}};
    });
    const Outcome outcome = grid({"run", "--cpus", "99", "--", "true"});
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err,
               Contains("job 7.0 is waiting: no machine has 99 cores") && Contains("was removed"));
}

TEST_CASE_METHOD(RunDesk, "a signal to run removes its job") {
    const int signal = GENERATE(SIGINT, SIGTERM, SIGHUP);
    const pid_t child = start({"run", "--", "true"}, [] { std::signal(SIGHUP, SIG_DFL); });
    node->received<api::Logs>(2);
    kill(child, signal);
    CHECK(finish(child).status == 128 + signal);
    CHECK(removed());
}

TEST_CASE_METHOD(RunDesk, "a closed stdout removes run's job") {
    ends_as("[JobStatus = 4]");
    const auto close_reader = [] {
        std::array<int, 2> ends{};
        if (pipe(ends.data()) == 0 && close(ends[0]) == 0) dup2(ends[1], STDOUT_FILENO);
    };
    CHECK(finish(start({"run", "--", "yes"}, close_reader)).status == 128 + SIGPIPE);
    CHECK(removed());
}

}  // namespace
}  // namespace grid::test
