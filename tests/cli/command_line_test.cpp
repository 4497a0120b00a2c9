#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "tests/cli/desk.hpp"

namespace grid::test {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Desk, "wrong usage exits with 2 and names the cure") {
    struct Row {
        Words words;
        const char* says;
    };
    const auto row = GENERATE(values<Row>({
        {{}, "submit"},
        {{"stauts"}, "did you mean `grid status`?"},
        {{"hist"}, "did you mean `grid history`?"},
        {{"frobnicate"}, "type `grid --help`"},
        {{"jobs", "--all-user"}, "did you mean --all-users?"},
        {{"jobs", "seven"}, "\"seven\" is not a job id"},
        {{"status", "jobs"}, "type `grid status --help`"},
        {{"wait"}, "ID is required"},
        {{"wait", "--timeout", "soon", "7"}, "--timeout: \"soon\" is not a duration"},
        {{"history", "--limit", "-1"}, "is not a count"},
        {{"logs", "7", "8"}, "grid logs --help"},
        {{"rm"}, "either ids or --all"},
        {{"rm", "--all", "7"}, "either ids or --all"},
        {{"run", "--"}, "no command to run"},
        {{"run", "--cpu", "2", "--", "true"}, "did you mean --cpus?"},
        {{"run", "--memory", "lots", "true"}, "is not a size"},
        {{"run", "--requirements", "a ==", "true"}, "--requirements: "},
        {{"up", "--attr", "tier"}, "is not NAME=VALUE"},
        {{"config", "lease", "1m"}, "set KEY VALUE"},
        {{"pool"}, "type `grid pool --help`"},
        {{"pool", "bakup", "f"}, "did you mean `grid pool backup`?"},
        {{"pool", "recover", "--yess"}, "did you mean --yes?"},
        {{"pool", "restore"}, "type `grid pool restore --help`"},
        {{"fetch", "--take", "7.1"}, "whole batch"},
        {{"rm", "--everyone", "7"}, "goes with --all"},
        {{"why"}, "ID is required"},
        {{"retry", "--memory", "1G"}, "no batch or job is named"},
        {{"edit", "7"}, "no change is given"},
        {{"edit", "7", "request_disk=much"}, "request_disk: \"much\" is not a size"},
        {{"edit", "7", "colour=3"}, "+colour=VALUE"},
        {{"edit", "7", "+a-b=3"}, "cannot name an attribute"},
        {{"edit", "7", "--time", "0"}, "no job can run in no time"},
        {{"submit", "--after", "", "f"}, "--after: no id is given"},
        {{"submit", "--after", "7,x", "f"}, "\"x\" is not a job id"},
        {{"submit", "--max-running", "0", "f"}, "from 1 up"},
        {{"run", "--priority", "high", "true"}, "\"high\" is not a whole number"},
    }));
    CAPTURE(row.words);
    const Outcome outcome = grid(row.words);
    CHECK(outcome.status == 2);
    CHECK(outcome.out.empty());
    CHECK_THAT(outcome.err, Contains(row.says));
}

TEST_CASE_METHOD(Desk, "every command has help with an example") {
    for (const std::string& name : split_list(
             "up node down restart invite status config remove pool submit run jobs history wait logs fetch "
             "rm hold release eval why watch retry edit usage",
             " ")) {
        const Outcome outcome = grid({name, "--help"});
        CHECK(outcome.status == 0);
        CHECK_THAT(outcome.out, Contains("Example:\n  grid " + name));
    }
    CHECK(grid({"help", "wait"}).out == grid({"wait", "--help"}).out);
    CHECK_THAT(grid({"--version"}).out, Catch::Matches("grid [0-9.]+\n"));
}

TEST_CASE_METHOD(Desk, "up and down get their flags as typed") {
    CHECK(grid({"up", "--join", "T", "--attr", "A=[1,2]", "--attr=B=x=y", "--set", "cpus=0"}).out ==
          R"(T - {"A":"[1,2]","B":"x=y"} {"cpus":"0"})");
    CHECK(grid({"down"}).status == 10);
    CHECK(grid({"down", "--now"}).status == 11);
    CHECK(grid({"restart"}).status == 12);
}

TEST_CASE_METHOD(Desk, "an error prints its message and cure, and its code picks the exit status") {
    const auto [code, status] = GENERATE(
        table<std::string, int>({{"denied", 1}, {"quota", 1}, {"unavailable", 3}, {"timeout", 124}}));
    node->on<api::Status>(
        [code = code](const auto&) -> api::Status::Reply { throw Error("a\nb", "do this", code); });
    const Outcome outcome = grid({"status"});
    CHECK(outcome.status == status);
    CHECK(outcome.err == "grid: a\\nb\n      do this\n");
}

TEST_CASE_METHOD(Desk, "with no node, eval works and the rest say to start one") {
    node.reset();
    const Outcome outcome = grid({"jobs", "--json"});
    CHECK(outcome.status == 3);
    CHECK(outcome.out.empty());
    CHECK_THAT(outcome.err, Contains("`grid up`") && Contains("GRID_DIR"));

    CHECK(grid({"eval", "--my", "[a = 2]", "--target", "[b = 3]", "--", "-a * b"}).out == "-6\n");
    CHECK(grid({"eval", "--json", "{2.0, {\"x\"}, undefined}"}).out ==
          "{\"type\":\"list\",\"value\":[2.0,[\"x\"],null]}\n");
    CHECK(grid({"eval", "--json", "1 / 0"}).out == "{\"type\":\"error\",\"value\":null}\n");
    CHECK(grid({"eval", "1 +"}).status == 1);
}

TEST_CASE_METHOD(Desk, "invite prints the token alone") {
    node->answer<api::Invite>({"TOKEN"});
    const Outcome outcome = grid({"invite", "--expires", "2h", "--uses", "3", "--attr", "TIER=server"});
    CHECK(outcome.out == "TOKEN\n");
    CHECK(cli::to_json(node->received<api::Invite>().at(0)) ==
          R"({"attributes":{"TIER":"server"},"settings":{},"expires":7200.0,"uses":3,"limited":false})");
}

TEST_CASE_METHOD(Desk, "status and config show tables or JSON") {
    node->answer<api::Status>({"a", {{"a", "ready", "voter", "", "127.0.0.1:1", 4, 3, 2048, 512}}, "a"});
    CHECK_THAT(grid({"status"}).out, Contains("a     ready  coordinator  3 of 4     512 MiB of 2 GiB"));
    CHECK_THAT(grid({"status", "--json"}).out,
               Catch::StartsWith(R"({"coordinator":"a","nodes":[{"name":"a",)"));
    node->on<api::Config>([](const auto& request) { return api::Config::Reply{request.set}; });
    CHECK(grid({"config", "set", "admins", "a,b"}).out == "SETTING  VALUE\nadmins   a,b\n");
    CHECK(grid({"config", "--json"}).out == "{}\n");
}

TEST_CASE_METHOD(Desk, "status says what the pool survives, and shows zones only if there are any") {
    api::Status::Reply pool{.nodes = {{.name = "a", .version = "0.2.0", .desktop = true}},
                            .survives = "It survives nothing.",
                            .risks = {"one voter"}};
    node->answer<api::Status>(pool);
    const Outcome outcome = grid({"status"});
    CHECK_THAT(outcome.out, Contains("ADDRESS  VERSION") && Contains("0.2.0    desktop\n") &&
                                Catch::EndsWith("ones\nIt survives nothing.\n"));
    CHECK(outcome.err == "grid: warning: one voter\n");
    pool.nodes[0].zone = "lab2";
    node->answer<api::Status>(pool);
    CHECK_THAT(grid({"status"}).out, Contains("ZONE  VERSION") && Contains("lab2  0.2.0"));
}

TEST_CASE_METHOD(Desk, "a stale answer is pointed out once, however many pages it has") {
    node->on<api::Jobs>([](const api::Jobs& request) -> api::JobPage {
        return {{}, request.after.empty() ? "more" : "", "stale"};
    });
    const Outcome outcome = grid({"jobs", "--json"});
    CHECK(outcome.out == "[]\n");
    CHECK(outcome.err == "grid: warning: stale\n");
}

TEST_CASE_METHOD(Desk, "jobs lists every page, and users' text stays text") {
    node->on<api::Jobs>([](const api::Jobs& request) -> api::JobPage {
        if (!request.after.empty()) return {{{{"Owner", {"caf\xe9"}}}}, ""};
        return {{ad_of(R"([ClusterId = 7; ProcId = 1; Owner = "ann"; JobStatus = 5; HoldReason = "a\nb";
                           LastRemoteHost = "n2"; RemoteWallClockTime = 3725.0; Cmd = "/bin/echo"; Args = "hi"])")},
                "more"};
    });
    CHECK_THAT(grid({"jobs", "--each"}).out,
               Catch::StartsWith("ID   OWNER  STATE  NODE  SUBMITTED  RUN TIME  COMMAND  NOTE\n"
                                 "7.1  ann    held   n2    -          1:02:05   echo hi  a\\nb\n0.0"));
    CHECK_THAT(grid({"jobs", "--json"}).out, Catch::EndsWith("},\n{\"Owner\":\"caf\uFFFD\"}\n]\n"));
    node->answer<api::Jobs>({});
    CHECK(grid({"jobs", "--json", "7", "8.1"}).out == "[]\n");
    CHECK(node->received<api::Jobs>().back().ids == Words{"7", "8.1"});
    CHECK(grid({"jobs", "8.1"}).out.empty());
}

TEST_CASE_METHOD(Desk, "history's limit counts across pages") {
    const job::PlainAd ad = ad_of("[JobStatus = 4; ExitBySignal = true; ExitSignal = 9]");
    node->answer<api::History>({{ad, ad}, "more"});
    const Outcome outcome = grid({"history", "--limit", "3"});
    CHECK(std::ranges::count(outcome.out, '\n') == 1 + 3);
    CHECK_THAT(outcome.out, Contains("signal 9"));
    CHECK(node->received<api::History>().at(1).limit == 1);
}

TEST_CASE_METHOD(Desk, "an action fails if none of the named jobs changed") {
    node->answer<api::Hold>({2});
    CHECK(grid({"hold", "7", "--reason", "wrong data"}).out == "Held 2 jobs.\n");
    CHECK(node->received<api::Hold>().at(0).reason == "wrong data");
    node->answer<api::Release>({0});
    CHECK(grid({"release", "7"}).status == 1);
    CHECK(grid({"release", "--all"}).status == 0);
}

TEST_CASE_METHOD(Desk, "edit takes flags, attributes and a submit file's names") {
    node->answer<api::Edit>({2, "job 7.0 will wait"});
    node->answer<api::Batches>({{{.jobs = 5, .held = 1}}});
    const Outcome outcome =
        grid({"edit", "7", "request_memory=4G", "--after", "5", "RequestDisk=2 * DiskUsage", "--after", "6.1",
              "+tag=\"x\"", "--time", "1.5h", "8.0", "--after-any", "none", "priority=-1"});
    CHECK(outcome.out == "Changed 2 jobs; 3 could not be changed, having started or ended.\n");
    CHECK_THAT(outcome.err, Contains("warning: job 7.0 will wait") && !Contains("grid release"));
    CHECK(node->received<api::Edit>().at(0).attributes == job::Attributes{{"RequestMemory", "4096"},
                                                                          {"RequestDisk", "2 * DiskUsage"},
                                                                          {"GridAfter", "\"5,6.1\""},
                                                                          {"GridAfterAny", "\"\""},
                                                                          {"tag", "\"x\""},
                                                                          {"AllowedExecuteDuration", "5400"},
                                                                          {"JobPrio", "-1"}});
    // Only a change of dependencies lets a held job go by itself.
    CHECK_THAT(grid({"edit", "7", "8.0", "priority=1"}).err, Contains("`grid release 7 8.0`"));
}

TEST_CASE_METHOD(Desk, "one person's jobs are not removed by a pool that cannot tell people apart") {
    const auto as_ada = [] { setenv("GRID_PERSON", "ada", 1); };
    node->answer<api::Remove>({1});
    node->answer<api::Status>({.format = 2});
    CHECK_THAT(finish(start({"rm", "--all"}, as_ada)).err, Contains("--everyone"));
    CHECK(node->received<api::Remove>().empty());
    CHECK(finish(start({"rm", "--all", "--everyone"}, as_ada)).status == 0);
}

TEST_CASE_METHOD(Desk, "against an older release, batches are summed up and explained from their ads") {
    const Error refusal =
        GENERATE(Error("there is no op \"why\"", "use one of jobs"),
                 Error("a peer sent a message that it does not know", "upgrade grid on every node"));
    node->on<api::Batches>([&](const auto&) -> api::Batches::Reply { throw Error(refusal); });
    node->on<api::Why>([&](const auto&) -> api::Why::Reply { throw Error(refusal); });
    node->on<api::Jobs>([](const api::Jobs& request) -> api::JobPage {
        const auto waiting =
            ad_of(R"([ClusterId = 7; ProcId = 2; JobStatus = 1; WaitReason = "all are busy"])");
        if (request.ids.empty() || request.ids[0] == "7.2") return {{waiting}};
        return {{ad_of("[ClusterId = 7; ProcId = 0; JobStatus = 4; ExitCode = 3]"),
                 ad_of("[ClusterId = 7; ProcId = 1; JobStatus = 4; ExitCode = 3]"), waiting}};
    });
    CHECK_THAT(grid({"jobs"}).out, Catch::EndsWith("3     -     2       -    1     -     all are busy\n"));
    CHECK_THAT(grid({"why", "7"}).out,
               Contains("2 jobs ended with exit 3: 7.0, 7.1") && Contains("all are busy"));
    CHECK(grid({"why", "7.2"}).out == "Job 7.2 is waiting: all are busy\n");
}

TEST_CASE_METHOD(Desk, "output that cannot be written is an error") {
    const auto full_disk = [] { dup2(open_file("/dev/full", O_WRONLY).get(), STDOUT_FILENO); };
    CHECK(finish(start({"eval", "1"}, full_disk)).status == 1);
}

TEST_CASE("a table gives up its widest cells, its spare columns and its note's place to fit") {
    const auto [columns, wanted] = GENERATE(table<std::size_t, std::string>({
        {80,
         "ID  WHEN        WHERE                     NOTE\n7   2030-01-01  /home/lab/ada/模型/sweep  all are "
         "busy\n"},
        {38, "ID  WHEN        WHERE\n7   2030-01-01  .../lab/ada/模型/sweep\n    all are busy\n"},
        {14, "ID  WHERE\n7   .../sweep\n    all are...\n"},
        {3, "ID\n7\n   \n"},
    }));
    cli::Table fitted({"ID", "WHEN", "WHERE", "NOTE"}, {"WHEN"}, cli::Screen{columns});
    fitted.add({"7", "2030-01-01", "/home/lab/ada/模型/sweep", "all are busy"});
    CHECK(fitted.take() == wanted);
}

TEST_CASE("the pace is taken from the work, not from the wait before it") {
    cli::Pace pace;
    CHECK(!pace.time_left(0s, 0, 1000));
    CHECK(!pace.time_left(20s, 0, 1000));
    CHECK(!pace.time_left(21s, 5, 995));
    CHECK(pace.time_left(22s, 100, 900) == 18);
    CHECK(cli::rough_duration(89) == "89s");
    CHECK(cli::rough_duration(3590) == "1h");
    CHECK(cli::rough_duration(12'000) == "3h 20m");
    CHECK(cli::rough_duration(190'000) == "2d 5h");
}

TEST_CASE("control characters are shown in every encoding, and other text is left alone") {
    CHECK(printable("a\x1b\x7f\xc2\x9b\x9b\xe2\x80\xae\xe2\x80\xac") == R"(a\x1b\x7f\u009b\x9b\u202e\u202c)");
    CHECK(printable("\u00a0\u041b \u2014 caf\xe9") == "\u00a0\u041b \u2014 caf\xe9");
    CHECK(cli::to_json(std::string("\x7f\xc2\x9b\u00a9")) == "\"\\u007f\\u009b\u00a9\"");
}

TEST_CASE("tables count characters, not bytes") {
    cli::Table table({"AB", "C"}, {}, std::nullopt);
    CHECK(table.take().empty());
    table.add({"ééé", "x"});
    CHECK(table.take() == "AB   C\nééé  x\n");
    CHECK(cli::shortened("éééééé", 5) == "éé...");
    CHECK(cli::shortened("ééééé", 5) == "ééééé");
}

}  // namespace
}  // namespace grid::test
