#include "job/description.hpp"

#include "job/fencing.hpp"
#include "job/reshaper.hpp"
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

struct Amending {
    explicit Amending(Batch batch) : made(describe(std::move(batch), 7, owner)) {}

    std::string owner = "ada";
    Description made;
    BatchReader jobs{std::make_shared<Batch>(made.batch)};
    Effort effort{.limited = true};
    Reshaper reshaper{made, jobs, 7, owner, effort};
};

Batch alternating(Proc stretches, Proc length) {
    BatchBuilder builder;
    const std::vector<Attributes> jobs{{{"RequestMemory", "100"}}, {{"RequestMemory", "200"}}};
    for (Proc i = 0; i < stretches; ++i) builder.add(jobs[i % 2], length);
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
    CHECK_THROWS_WITH(check_support(batch_with({{}, {{"JobUniverse", "13"}}})),
                      Catch::Contains("vm universe"));
    CHECK_THROWS_WITH(check_support(batch_with({{}, {{"ContainerImage", "\"lab/base\""}}}), 3),
                      Catch::Contains("container_image needs format 4"));
    CHECK(check_support({1, {{"StreamIn", "true"}, {"PeriodicHold", "true"}}}) ==
          std::vector<std::string>{"grid does not act on stream_input"});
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
    Amending batch(batch_with({job("1"), job("2"), job("2"), job("3")}));
    const Shapes plain = batch.reshaper.shapes_of(1, 4, {{"requestmemory", "9"}});
    CHECK((plain.first == 1 && plain.runs.size() == 1 && plain.runs[0].end == 4));
    CHECK(plain.shapes.at(0).at("RequestMemory") == "9");
    const Shapes varied = batch.reshaper.shapes_of(1, 4, {{"RequestMemory", "2 * Size"}});
    REQUIRE(varied.runs.size() == 2);
    CHECK((varied.runs[0].end == 3 && varied.shapes[1].at("Size") == "3"));
}

TEST_CASE("amended jobs get the shapes that they would have been submitted with") {
    const Attributes changes = GENERATE(values<Attributes>({{{"JobPrio", "5"}},
                                                            {{"Rank", "ProcId"}},
                                                            {{"Rank", "A + B"}},
                                                            {{"Requirements", "true"}},
                                                            {{"A", "B"}},
                                                            {{"Rank", "eval(\"A\")"}}}));
    std::vector<Attributes> jobs;
    for (int i = 0; i < 60; ++i) {
        Attributes& job = jobs.emplace_back(Attributes{{"Requirements", i / 6 % 2 == 0 ? "A > 0" : "B > 0"},
                                                       {"A", std::to_string(i / 2 % 3)},
                                                       {"JobStatus", i % 7 == 0 ? "5" : "1"}});
        if (i % 5 != 0) job["B"] = std::to_string(i % 2);
    }
    Amending batch(batch_with(jobs));
    for (Attributes& job : jobs) {
        for (const auto& [name, text] : changes) job[name] = text;
    }
    const Description wanted = describe(batch_with(jobs), 7, "ada");
    const auto shape_at = [](const auto& sorted, Proc proc) {
        return sorted.shapes.at(std::ranges::upper_bound(sorted.runs, proc, {}, &Run::end)->shape);
    };
    for (const auto& [first, end] : {std::pair<Proc, Proc>{31, 59}, {0, 60}}) {
        const Shapes found = batch.reshaper.shapes_of(first, end, changes);
        REQUIRE(found.runs.back().end == end);
        for (Proc proc = first; proc < end; ++proc) CHECK(shape_at(found, proc) == shape_at(wanted, proc));
    }
}

TEST_CASE("an amendment parses each shape once, and visits no job unless it reads something new") {
    Amending batch(alternating(1000, 10));
    CHECK(batch.reshaper.shapes_of(0, 10'000, {{"JobPrio", "5"}}).runs.size() == 1000);
    for (Proc proc = 0; proc < 1000; ++proc) batch.reshaper.shapes_of(proc, proc + 1, {{"JobPrio", "5"}});
    CHECK(batch.effort.shapes == 2);
    CHECK(batch.effort.cells < 10);

    std::vector<Attributes> jobs(1000);
    for (std::size_t i = 0; i < jobs.size(); ++i) jobs[i] = {{"Size", std::to_string(i % 3)}};
    Amending sized(batch_with(jobs));
    CHECK(sized.reshaper.shapes_of(0, 1000, {{"Rank", "Size"}}).runs.size() == 1000);
    CHECK(sized.effort.shapes == 3);
}

TEST_CASE("an amendment that would take too long is refused as soon as that shows") {
    Amending uneven(alternating(20'001, 1));
    CHECK_THROWS_WITH(uneven.reshaper.shapes_of(0, 20'001, {{"JobPrio", "5"}}),
                      Catch::Contains("leave more than 20000 stretches"));
    uneven.effort = {.limited = true};
    const auto level = [&] { return uneven.reshaper.shapes_of(0, 20'001, {{"RequestMemory", "300"}}); };
    for (int i = 0; i < 4; ++i) CHECK(level().runs.size() == 1);
    CHECK_THROWS_WITH(level(), Catch::Contains("cover more than 100000 stretches"));

    Amending plain({.count = max_batch_jobs});
    CHECK(plain.reshaper.shapes_of(0, max_batch_jobs, {{"JobPrio", "5"}}).runs.size() == 1);
    CHECK_THROWS_WITH(plain.reshaper.shapes_of(0, max_batch_jobs, {{"Rank", "ProcId"}}),
                      Catch::Contains("more than 2000 different sets"));
    CHECK(plain.effort.shapes == 2001);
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
