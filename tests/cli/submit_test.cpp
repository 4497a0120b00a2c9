#include <sys/stat.h>
#include <sysexits.h>

#include "job/terms.hpp"
#include "node/api/report_messages.hpp"
#include "tests/cli/desk.hpp"

namespace grid::test {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

struct SubmitDesk : Desk {
    SubmitDesk() {
        write("run.sh", "#!/bin/sh\n");
        node->answer<api::Reserve>({7});
        node->answer<api::Upload>({});
        node->on<api::Submit>([next = job::BatchId{7}](const api::Submit& request) mutable {
            return api::Submit::Reply{next++, request.batch->count};
        });
    }

    Outcome submit(const std::string& lines, Words words = {}) const {
        write("job.sub", "executable = run.sh\n" + lines + "\n");
        words.insert(words.begin(), {"submit", "job.sub"});
        return grid(words);
    }

    std::vector<api::UploadPart> uploaded() {
        std::vector<api::UploadPart> parts;
        for (const api::Upload& message : node->received<api::Upload>()) {
            CHECK(message.offset == parts.size());
            parts.insert(parts.end(), message.parts.begin(), message.parts.end());
        }
        return parts;
    }
};

TEST_CASE_METHOD(SubmitDesk, "a submit reserves, uploads and queues under one key, and creates folders") {
    const Outcome outcome = submit(
        "output = out/$(ClusterId)/$(ProcId)\nlog = logs/a.log\n"
        "transfer_output_remaps = \"a.txt = kept/$(ProcId).txt\"\nqueue 3",
        {"--json"});
    CHECK(outcome.out == "{\"cluster\":7,\"jobs\":3}\n");
    CHECK(outcome.err.empty());
    for (const char* folder : {"out/7", "logs", "kept"}) CHECK(fs::is_directory(home / folder));
    const api::Submit request = node->received<api::Submit>().at(0);
    CHECK(request.key == node->received<api::Reserve>().at(0).key);
    CHECK(request.key == node->received<api::Upload>().at(0).key);
    CHECK(request.uploaded == 1);
}

TEST_CASE_METHOD(SubmitDesk, "a submit that needs no number and no file makes one request") {
    write("job.sub", "executable = /bin/true\ntransfer_executable = false\nqueue\n");
    const auto from_stdin = [] { dup2(open_file("job.sub", O_RDONLY).get(), STDIN_FILENO); };
    CHECK(finish(start({"submit", "-"}, from_stdin)).out == "Submitted 1 job as batch 7.\n");
    CHECK(node->received<api::Reserve>().empty());
    CHECK(node->received<api::Upload>().empty());
}

TEST_CASE_METHOD(SubmitDesk, "inputs go once each, folders first, with their modes and through links") {
    write("data/a.txt", "a");
    write("elsewhere.txt", "linked");
    fs::create_directory(home / "data/empty");
    fs::create_symlink("../elsewhere.txt", home / "data/link");
    chmod((home / "data/a.txt").c_str(), 0751);
    REQUIRE(submit("transfer_input_files = $(item), run.sh\nqueue item in data/a.txt data data/").status ==
            0);
    Words names;
    const auto parts = uploaded();
    for (const auto& part : parts) {
        names.push_back(part.path.substr(home.path().size() + 1) + (part.folder ? "/" : "=" + part.data));
    }
    CHECK(names == Words{"data/", "data/a.txt=a", "data/empty/", "data/link=linked", "run.sh=#!/bin/sh\n"});
    CHECK(parts.at(1).mode == 0751);
}

TEST_CASE_METHOD(SubmitDesk, "a large file goes in bounded parts") {
    const std::size_t size = GENERATE(as<std::size_t>{}, 0, mib, 5 * mib + 1);
    std::string data(size, '\0');
    for (std::size_t i = 0; i < size; i += 1000) data[i] = static_cast<char>(i / 1000);
    write("run.sh", data);
    REQUIRE(submit("queue").status == 0);
    std::string joined;
    const auto parts = uploaded();
    for (const auto& part : parts) {
        CHECK(part.data.size() <= mib);
        CHECK(part.more == (&part != &parts.back()));
        joined += part.data;
    }
    CHECK((joined == data));
    CHECK(node->received<api::Upload>().size() == (size > mib ? 2 : 1));
    CHECK(node->received<api::Submit>().at(0).uploaded == parts.size());
}

TEST_CASE_METHOD(SubmitDesk, "a bad file is refused with nothing queued or created; a dry run warns") {
    struct Row {
        const char* lines;
        const char* says;
    };
    const auto row = GENERATE(values<Row>({
        {"input = empty\nqueue", "empty is a folder"},
        {"input = in.$(ProcId)\nqueue 2", "in.1 does not exist"},
        {"+In = strcat(\"in.\", ProcId)\nqueue 2", "in.1 does not exist"},
        {"queue\nexecutable = /bin/true\ninput = second\nqueue", "second does not exist"},
        {"transfer_input_files = *.csv\nqueue", "wildcards"},
        {"transfer_input_files = in.0/\nqueue", "drop the final slash"},
        {"transfer_input_files = pipe\nqueue", "device, pipe or socket"},
        {"transfer_input_files = dangling\nqueue", "links to nowhere"},
        {"transfer_input_files = folder\nqueue", "folder/self leads back"},
        {"error = folder\nqueue", "it is a folder"},
        {"error = in.0/deep/err\nqueue", "it is a file"},
    }));
    CAPTURE(row.lines);
    write("in.0", "");
    fs::create_directory(home / "empty");
    fs::create_directory(home / "folder");
    fs::create_symlink(".", home / "folder/self");
    fs::create_symlink("nowhere", home / "dangling");
    mkfifo((home / "pipe").c_str(), 0600);
    const std::string lines = std::string("output = new/$(ProcId)\n") + row.lines;

    const Outcome real = submit(lines);
    CHECK(real.status == 1);
    CHECK_THAT(real.err, Contains(row.says));
    const Outcome dry = submit(lines, {"--dry-run"});
    CHECK(dry.status == 0);
    CHECK_THAT(dry.err, Contains(row.says));
    CHECK(node->received<api::Upload>().empty());
    CHECK(node->received<api::Submit>().empty());
    CHECK(!fs::exists(home / "new"));
}

TEST_CASE_METHOD(SubmitDesk, "what the user may not read or write is refused") {
    const auto [line, says] =
        GENERATE(table<std::string, std::string>({{"input = secret", "cannot read the input"},
                                                  {"output = locked/new/out", "cannot write results in"}}));
    write("secret", "");
    write("job.sub", "executable = run.sh\n" + line + "\nqueue\n");
    mkdir((home / "locked").c_str(), 0555);
    for (const char* name : {".", "job.sub", "run.sh"}) chmod((home / name).c_str(), 0777);
    chmod((home / "secret").c_str(), 0);
    constexpr uid_t nobody = 65534;
    const Outcome outcome = finish(start({"submit", "job.sub"}, [] {
        if (geteuid() == 0 && setuid(nobody) != 0) _exit(EX_NOPERM);
    }));
    if (outcome.status == EX_NOPERM) {
        WARN("skipped: root cannot become an ordinary user here");
        return;
    }
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.err, Contains(says) && Contains("Permission denied"));
}

TEST_CASE_METHOD(SubmitDesk, "jobs that write the same file get one warning") {
    const auto [lines, file] = GENERATE(table<std::string, std::string>({
        {"output = same.out\nerror = same.err\nqueue 5", "same."},
        {"output = $(x).out\nqueue x in a b c b", "b.out"},
        {"output = $(ProcId).out\ntransfer_output_files = r.json\nqueue 2", "r.json"},
        {"output = $(ProcId).txt\nerror = $(ProcId).txt\nlog = shared.log\nqueue 2", ""},
        {"output = one.out\nqueue", ""},
    }));
    const Outcome outcome = submit(lines);
    CAPTURE(lines, outcome.err);
    CHECK(outcome.status == 0);
    CHECK(std::ranges::count(outcome.err, '\n') == (file.empty() ? 0 : 1));
    if (!file.empty()) CHECK_THAT(outcome.err, Contains(home / file) && Contains("$(ProcId)"));
}

TEST_CASE_METHOD(SubmitDesk,
                 "an argument that names a file here gets a warning, unless the job will find it") {
    const auto [lines, says] = GENERATE(table<std::string, std::string>({
        {"arguments = a.csv",
         "a.csv is a file here, but is not sent with the job; add it to transfer_input_files\n"},
        {"arguments = --from=data/b.csv", "call it b.csv"},
        {"arguments = data", "data is a folder here"},
        {"arguments = $ENV(PWD)/a.csv\ntransfer_input_files = a.csv", "is called a.csv in the job's folder"},
        {"arguments = data/b.csv\ntransfer_input_files = data/b.csv", "is called b.csv"},
        {"arguments = data/b.csv\ntransfer_input_files = data/", "is called b.csv"},
        {"arguments = ./a.csv data/b.csv run.sh\ntransfer_input_files = a.csv, data", ""},
        {"arguments = a.csv\ninput = a.csv", ""},
        {"arguments = a.csv data\ntransfer_output_files = a.csv, data/b.csv", ""},
        {"arguments = -o a.csv --out-dir=data", ""},
        {"arguments = . .. / /tmp /etc/passwd /dev/null missing.csv", ""},
        {"executable = /bin/sh\narguments = \"-c 'sort <a.csv|uniq'\"", "a.csv is a file here"},
        {"executable = /bin/sh\narguments = \"-c 'date>a.csv; cat a.csv'\"", ""},
    }));
    write("a.csv", "");
    write("data/b.csv", "");
    write("job.sub", "executable = run.sh\n" + lines + "\nqueue\n");
    const Outcome outcome =
        finish(start({"submit", "job.sub"}, [&] { setenv("PWD", home.path().c_str(), 1); }));
    CAPTURE(lines, outcome.err);
    CHECK(outcome.status == 0);
    CHECK(std::ranges::count(outcome.err, '\n') == (says.empty() ? 0 : 1));
    CHECK_THAT(outcome.err, Contains(says));
}

TEST_CASE_METHOD(SubmitDesk, "a batch that sends none of its files gets a few warnings, not one for each") {
    for (int i = 0; i < 10; ++i) write(fmt::format("{}.csv", i), "");
    CHECK(std::ranges::count(submit("arguments = $(ProcId).csv\nqueue 1000").err, '\n') == 4);
}

TEST_CASE_METHOD(SubmitDesk, "flags and GRID_PERSON replace what the file says, in a pool that knows them") {
    write("job.sub", "executable = run.sh\npriority = $(ProcId)\non_exit_remove = ExitCode == 7\nqueue 2\n");
    const auto submit_as = [&](const char* person) {
        return finish(start({"submit", "--priority", "9", "--retries", "2", "--after", "3,4.1",
                             "--max-running", "5", "job.sub"},
                            [=] { setenv("GRID_PERSON", person, 1); }));
    };
    node->answer<api::Status>({.format = 2});
    CHECK_THAT(submit_as("ada").err, Contains("needs format 3"));
    node->answer<api::Status>({.format = 3});
    node->answer<api::Batches>({});
    CHECK_THAT(submit_as("a/b").err, Contains("GRID_PERSON is \"a/b\""));
    CHECK(node->received<api::Submit>().empty());

    REQUIRE(submit_as("ada").status == 0);
    const classad::Ad ad =
        job::BatchReader(std::make_shared<job::Batch>(*node->received<api::Submit>().at(0).batch)).ad(7, 1);
    const job::Terms terms = job::terms_of(ad);
    CHECK(terms.person == "ada");
    CHECK(terms.after == std::vector<job::Selector>{{3}, {4, 1}});
    CHECK(terms.max_running == 5U);
    CHECK(ad.find("JobPrio")->text() == "9");
    CHECK_THAT(ad.find("OnExitRemove")->text(), Contains("JobMaxRetries") && Contains("ExitCode == 7"));
}

TEST_CASE_METHOD(SubmitDesk, "several batches are all reported and waited for") {
    node->answer<api::Wait>({.succeeded = 2, .failed = 1});
    const Outcome outcome = submit("queue 2\nexecutable = /bin/true\nqueue", {"--json", "--wait"});
    CHECK(outcome.out == "{\"cluster\":7,\"jobs\":3,\"clusters\":[7,8]}\n");
    CHECK(outcome.status == 1);
    CHECK(node->received<api::Wait>().at(0).ids == Words{"7", "8"});
    CHECK(node->received<api::Submit>().at(0).key != node->received<api::Submit>().at(1).key);
}

TEST_CASE_METHOD(SubmitDesk, "a dry run needs no node, and bounds its warnings") {
    node.reset();
    const Outcome outcome =
        submit("arguments = $(ClusterId) $(ProcId)\nenvironment = A=1\ninput = $(ProcId).in\nqueue 50",
               {"--dry-run", "--json"});
    CHECK(outcome.status == 0);
    CHECK_THAT(outcome.out, Catch::EndsWith("\"argv\":[\"1\",\"49\"],\"env\":{\"A\":\"1\"}}\n]\n"));
    CHECK(std::ranges::count(outcome.err, '\n') == 11);
}

}  // namespace
}  // namespace grid::test
