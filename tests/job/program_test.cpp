#include "job/program.hpp"

#include <random>

#include "base/error.hpp"
#include "job/paths.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::job;
using Catch::Contains;
using Words = std::vector<std::string>;

namespace {

classad::Ad job_with(const std::string& attributes) {
    return classad::Ad::parse(R"([Iwd = "/home/a"; Cmd = "/home/a/bin/run"; )" + attributes + "]");
}

// "source>name" for each file but the program.
Words sent(const std::string& attributes) {
    Words files;
    for (const Input& input : inputs_of(job_with(attributes)).files)
        files.push_back(input.source + ">" + input.name);
    REQUIRE(files.at(0) == "/home/a/bin/run>run");
    return {files.begin() + 1, files.end()};
}

classad::Ad first_job(const Command& command) {
    return BatchReader(std::make_shared<Batch>(batch_of(command))).ad(1, 0);
}

}  // namespace

TEST_CASE("paths are made normal as text") {
    const auto [path, normal] = GENERATE(table<std::string, std::string>({
        {"a//b/./c/", "a/b/c"},
        {"a/..", ""},
        {"a/../../b", "../b"},
        {"../../a/..", "../.."},
        {"/../a", "/a"},
        {"/a/..", "/"},
        {"..a/b..", "..a/b.."},
    }));
    CHECK(normal_path(path) == normal);
}

TEST_CASE("arguments and environments are read in both syntaxes") {
    CHECK(arguments_of(job_with(R"(Args = " a  'b c' ")")) == Words{"a", "'b", "c'"});
    CHECK(arguments_of(job_with(R"(Args = "x"; Arguments = "a 'b c'd '' 'e''f'")")) ==
          Words{"a", "b cd", "", "e'f"});
    CHECK_THROWS_WITH(arguments_of(job_with(R"(Arguments = "'a")")), Contains("never closed"));
    CHECK_THROWS_WITH(arguments_of(job_with("Arguments = 3")), Contains("not a string"));

    const std::map<std::string, std::string> variables{{"A", "x y"}, {"B", "c=d"}};
    CHECK(environment_of(job_with(R"(Env = "A=x y; B=c=d;")")) == variables);
    CHECK(environment_of(job_with(R"(Environment = "A=0 A='x y' B=c=d")")) == variables);
    CHECK_THROWS_WITH(environment_of(job_with(R"(Environment = "A")")), Contains("NAME=VALUE"));
}

TEST_CASE("inputs go by base name, and a final slash pours a folder") {
    CHECK(sent(R"(TransferInput = "x/a.txt, lib, data/, ../up, /etc/b, .")") ==
          Words{"/home/a/x/a.txt>a.txt", "/home/a/lib>lib", "/home/a/data>", "/home/up>up", "/etc/b>b",
                "/home/a>"});
}

TEST_CASE("preserved paths stay only while they are inside the folder") {
    CHECK(sent(R"(PreserveRelativePaths = true; TransferInput = "x/a, lib/m.py, lib, ../up/b, /etc/c")") ==
          Words{"/home/a/x/a>x/a", "/home/a/lib>lib", "/home/up/b>b", "/etc/c>c"});
}

TEST_CASE("a file is sent once, and a name has one source") {
    CHECK(sent(R"(In = "a"; TransferInput = "a, ./a, bin/run, d/, d//")") ==
          Words{"/home/a/a>a", "/home/a/d>"});
    CHECK_THROWS_WITH(sent(R"(TransferInput = "x/a, y/a")"), Contains("/home/a/x/a and /home/a/y/a"));
    CHECK_THROWS_WITH(sent(R"(TransferInput = "https://example.org/a")"), Contains("URLs are not supported"));
}

TEST_CASE("a program that is not sent is left to the worker") {
    const Inputs inputs =
        inputs_of(classad::Ad::parse(R"([Cmd = "ls"; TransferExecutable = false; In = "/dev/null"])"));
    CHECK(inputs.program == "ls");
    CHECK(inputs.program_name.empty());
    CHECK(inputs.stdin_name.empty());
    CHECK(inputs.files.empty());
    CHECK(is_system_program("/usr/bin/python3"));
    CHECK_FALSE(is_system_program("/usr/../home/a/run"));
    CHECK_FALSE(is_system_program("/binaries/run"));
}

TEST_CASE("outputs are undeclared, none, or listed") {
    const Outputs outputs = outputs_of(job_with(R"(Out = "o/1.out"; Err = "/dev/null"; UserLog = "../l")"));
    CHECK_FALSE(outputs.declared);
    CHECK(outputs.stdout_path == "/home/a/o/1.out");
    CHECK(outputs.stderr_path.empty());
    CHECK(outputs.user_log == "/home/l");
    CHECK(outputs.returned_name("x/a") == "a");
    CHECK(outputs.returned_name("x/").empty());
    CHECK(outputs_of(job_with(R"(TransferOutput = "")")).declared == Words{});
    CHECK(outputs_of(job_with("PreserveRelativePaths = true")).returned_name("./x/a") == "x/a");
    CHECK_THROWS_WITH(outputs_of(job_with(R"(TransferOutput = "../a")")), Contains("outside"));
    CHECK_THROWS_WITH(outputs_of(job_with(R"(TransferOutput = "x/a, y/a")")), Contains("both return as a"));
}

TEST_CASE("remaps move files, and what is below folders") {
    const Outputs outputs = outputs_of(job_with(R"(TransferOutput = "x/r";
        TransferOutputRemaps = "a = res/a1; plots = /p; plots/big = b; s\\;t = u; n = into/; x/r = r2;")"));
    const auto [returned, destination] = GENERATE(table<std::string, std::string>({
        {"a", "/home/a/res/a1"},
        {"ab", "/home/a/ab"},
        {"plots/x/1.png", "/p/x/1.png"},
        {"plots/big/2.png", "/home/a/b/2.png"},
        {"s;t", "/home/a/u"},
        {"n", "/home/a/into/n"},
        {"r", "/home/a/r2"},
    }));
    CHECK(outputs.destination(returned) == destination);
    CHECK_THROWS_WITH(outputs.destination("a/../../b"), Contains("outside"));
    CHECK_THROWS_WITH(outputs_of(job_with(R"(TransferOutputRemaps = "a")")), Contains("NAME = PATH"));
}

TEST_CASE("a command's arguments survive whatever bytes they hold") {
    std::mt19937 random(1);
    Words arguments{"", "a\nb", "'", "''", "\"", "\\", " ", "$(x)"};
    for (int i = 0; i < 200; ++i) {
        std::string& word = arguments.emplace_back(random() % 8, ' ');
        for (char& c : word) c = static_cast<char>(1 + random() % 255);
    }
    Command command{.argv = {"echo"}, .folder = "/home/a"};
    command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
    CHECK(arguments_of(first_job(command)) == arguments);
}

TEST_CASE("a command's files keep their names") {
    const classad::Ad ad = first_job({.argv = {"./run"},
                                      .send_program = true,
                                      .folder = "/home/a",
                                      .inputs = {"d/ a, b", "../c"},
                                      .attributes = {{"requestcpus", "4"}}});
    const Inputs inputs = inputs_of(ad);
    REQUIRE(inputs.files.size() == 3);
    CHECK(inputs.program == "/home/a/run");
    CHECK(inputs.files[1].name == "d/ a, b");
    CHECK(inputs.files[2].name == "c");
    CHECK(ad.find("RequestCpus")->text() == "4");
    CHECK(outputs_of(ad).stdout_path.empty());
    CHECK_THROWS_WITH(batch_of({}), Contains("empty"));
}
