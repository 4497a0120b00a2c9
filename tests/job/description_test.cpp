#include "job/description.hpp"

#include "job/fencing.hpp"
#include "job/support.hpp"
#include "job/terms.hpp"
#include "tests/support/catch.hpp"

using namespace grid::job;

namespace {

Batch batch_with(const std::vector<Attributes>& jobs) {
    BatchBuilder builder;
    for (const Attributes& job : jobs) builder.add(job);
    return builder.finish();
}

}  // namespace

TEST_CASE("jobs that differ only in what matching does not read share one shape") {
    const Description made = describe(
        batch_with({{{"Args", "\"a\""}, {"RequestCpus", "2"}}, {{"Args", "\"b\""}, {"RequestCpus", "2"}}}), 7,
        "ada");
    CHECK(made.shapes == std::vector<Attributes>{{{"Owner", "\"ada\""}, {"RequestCpus", "2"}}});
    REQUIRE(made.runs.size() == 1);
    CHECK(made.runs[0].end == 2);
}

TEST_CASE("a shape holds what the requirements read through other attributes") {
    const auto job = [](const char* size) {
        return Attributes{{"Requirements", "Memory > Twice"}, {"Twice", "2 * MY.Size"}, {"Size", size}};
    };
    const Description made = describe(batch_with({job("1"), job("1"), job("2"), job("1")}), 7, "ada");
    REQUIRE(made.shapes.size() == 2);
    CHECK(made.shapes[1].at("Size") == "2");
    REQUIRE(made.runs.size() == 3);
    CHECK(made.runs[2].shape == 0);
}

TEST_CASE("ProcId varies, and the owner cannot be forged") {
    const Description made = describe({3, {{"Rank", "ProcId"}, {"Owner", "\"root\""}}}, 7, "ada");
    REQUIRE(made.shapes.size() == 3);
    CHECK(made.shapes[2].at("Owner") == "\"ada\"");
}

TEST_CASE("what grid cannot do is refused or named, in any job of a batch") {
    CHECK_THROWS_WITH(check_support(batch_with({{}, {{"ContainerImage", "\"lab/base\""}}})),
                      Catch::Contains("container_image"));
    CHECK(check_support({1, {{"StreamOut", "true"}, {"PeriodicHold", "true"}}}) ==
          std::vector<std::string>{"grid does not act on stream_output"});
    CHECK(check_support({1, {{"StreamOut", "false"}, {"JobUniverse", "5"}}}).empty());
    CHECK_THAT(check_support({1, {{"PeriodicHold", "true"}}}, 2).at(0),
               Catch::Contains("periodic_hold until"));
    CHECK_THROWS_WITH(check_support(batch_with({{}, {{"GridAfter", "\"7\""}}})),
                      Catch::Contains("GridAfter differs"));
}

TEST_CASE("fencing is part of a job's shape, and must be plain") {
    const Description made = describe(batch_with({{}, {{fence_attribute, "True"}}}), 7, "ada");
    REQUIRE(made.shapes.size() == 2);
    CHECK_FALSE(is_fenced(made.shapes[0]));
    CHECK(is_fenced(made.shapes[1]));
    CHECK(check_support(made.batch).empty());
    CHECK_THROWS_WITH(check_support(batch_with({{}, {{fence_attribute, "yes"}}})),
                      Catch::Contains("neither true nor false"));
}

TEST_CASE("an amendment replaces a column, and brings what it reads into the shape") {
    const auto job = [](const char* size) { return Attributes{{"RequestMemory", size}, {"Size", size}}; };
    BatchReader jobs(std::make_shared<Batch>(batch_with({job("1"), job("2"), job("2"), job("3")})));
    const Shapes plain = shapes_of(jobs, 7, "ada", 1, 4, {{"requestmemory", "9"}});
    CHECK((plain.first == 1 && plain.runs.size() == 1 && plain.runs[0].end == 4));
    CHECK(plain.shapes.at(0).at("RequestMemory") == "9");
    const Shapes varied = shapes_of(jobs, 7, "ada", 1, 4, {{"RequestMemory", "2 * Size"}});
    REQUIRE(varied.runs.size() == 2);
    CHECK((varied.runs[0].end == 3 && varied.shapes[1].at("Size") == "3"));
}

TEST_CASE("a person is named, or else is a group, or else a folder") {
    Attributes job{{"GridPerson", "\"ada\""},
                   {"AcctGroup", "\"physics\""},
                   {"SubmitFolder", "\"/lab/a/\""},
                   {"Iwd", "\"/lab/a/run\""}};
    for (const auto& [name, person] : {std::pair{"GridPerson", "ada"},
                                       {"AcctGroup", "physics"},
                                       {"SubmitFolder", "/lab/a"},
                                       {"Iwd", "/lab/a/run"}}) {
        CHECK(terms_of(to_ad(job)).person == person);
        job.erase(name);
    }
    CHECK(terms_of(to_ad({{"AcctGroup", "\"nice-user\""}})).person.empty());
    CHECK_THROWS_WITH(terms_of(to_ad({{"GridPerson", R"("a\nb")"}})),
                      Catch::Contains("cannot be a person's name"));
}

TEST_CASE("terms and the time limit come from grid's attributes or HTCondor's") {
    const auto ad = to_ad({{"GridAfter", "\"7, 8.1\""},
                           {"GridAfterAny", "9"},
                           {"JobMaterializeLimit", "4"},
                           {"AllowedExecuteDuration", "90"},
                           {"AllowedJobDuration", "60"}});
    const Terms terms = terms_of(ad);
    CHECK(terms.after == std::vector<Selector>{{7}, {8, 1}});
    CHECK(terms.after_any == std::vector<Selector>{{9}});
    CHECK(terms.max_running == 4);
    CHECK(time_limit_of(ad) == grid::Millis(60'000));
    CHECK(!time_limit_of(to_ad({{"AllowedExecuteDuration", "0"}})));
}

TEST_CASE("an amendment is refused if it is unsound, or changes what the submit settled") {
    const auto [name, text, words] = GENERATE(table<std::string, std::string, std::string>({
        {"transferinput", "\"a\"", "transferinput cannot be changed"},
        {"Out", "\"/etc/passwd\"", "where results go"},
        {"GridPerson", "\"bob\"", "whose a batch is"},
        {"JobStatus", "1", "the pool sets it"},
        {"Owner", "\"root\"", "the pool sets it"},
        {"FreezeWhenCutOff", "false", "how a job is run"},
        {"two words", "1", "cannot name an attribute"},
        {"Rank", "1 +", "attribute Rank"},
        {"RequestMemory", "\"4G\"", "not a number"},
        {"GridAfter", "\"soon\"", "not a job id"},
        {"GridMaxRunning", "0", "not a whole number"},
        {"GridMaxRunning", "ProcId", "cannot be an expression"},
        {"Notes", '"' + std::string(20'000, 'x') + '"', "the limit is 16 KiB"},
    }));
    CHECK_THROWS_WITH(check_amendment({{name, text}}), Catch::Contains(words));
    CHECK_NOTHROW(check_amendment(
        {{"RequestMemory", "2 * Size"}, {"GridAfter", "\"\""}, {"GridMaxRunning", "undefined"}}));
}
