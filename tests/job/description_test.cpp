#include "job/description.hpp"

#include "job/fencing.hpp"
#include "job/support.hpp"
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
    CHECK(check_support({1, {{"PeriodicHold", "true"}}}) ==
          std::vector<std::string>{"grid does not act on periodic_hold"});
    CHECK(check_support({1, {{"PeriodicHold", "false"}, {"JobUniverse", "5"}}}).empty());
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
