#include <pwd.h>
#include <unistd.h>

#include "base/codec.hpp"
#include "base/process.hpp"
#include "node/notify/hook.hpp"
#include "node/notify/notices.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;

namespace {

Notice held(const std::string& owner, int batch, const std::string& person = "") {
    return {.occasion = Occasion::job_held,
            .owner = owner,
            .person = person,
            .subjects = {std::to_string(batch)},
            .job = std::to_string(batch) + ".0",
            .reason = "out of memory"};
}

// What is told in this time. `meanwhile` is called for each second.
std::vector<Notice> run_for(Notices& notices, Millis time, const std::function<void(int)>& meanwhile = {}) {
    std::vector<Notice> told;
    for (int second = 0; second < time / 1s; ++second) {
        if (meanwhile) meanwhile(second);
        notices.pass(1s);
        for (; notices.next(); notices.told()) told.push_back(*notices.next());
    }
    return told;
}

std::uint64_t total(const std::vector<Notice>& told) {
    std::uint64_t count = 0;
    for (const Notice& notice : told) count += notice.count;
    return count;
}

std::string failure_of(const std::string& command, Millis timeout = 1min) {
    const passwd* own = getpwuid(geteuid());
    try {
        Hook{command, own != nullptr ? own->pw_name : "uid" + std::to_string(geteuid()), {}, "", timeout}
            .run_here();
    } catch (const Error& error) {
        return error.message;
    }
    return "";
}

}  // namespace

TEST_CASE("100,000 holds are a few calls that count them all, and delay nobody else", "[notify]") {
    Notices notices;
    const auto during = run_for(notices, 100s, [&](int second) {
        for (int job = 0; job < 1000; ++job)
            notices.add(held("ann", second, "/folder/" + std::to_string(job)));
        if (second == 99) notices.add(held("bob", 500));
    });
    REQUIRE(during.size() == 4);
    CHECK(during.back().message() == "Job 500.0 of bob was held: out of memory");
    const auto after = run_for(notices, 1h);
    CHECK(after.size() == 1);
    CHECK(total(during) + total(after) == 100'001);
    CHECK(encode(notices) == encode(Notices{}));
}

TEST_CASE("a flapping machine is a few calls, and another machine is told of at once", "[notify]") {
    Notices notices;
    const auto flap = [&](int second) {
        notices.see_machine("m1", second % 10 < 5 ? std::optional("disk full") : std::nullopt);
    };
    CHECK(run_for(notices, 59min, flap).size() == 4);
    notices.see_machine("m2", "benched");
    const auto told = run_for(notices, 1s);
    REQUIRE(told.size() == 1);
    CHECK(told[0].message() == "Machine m2 was drained: benched");
}

TEST_CASE("machines that are drained together are one call, and none while they stay so", "[notify]") {
    Notices notices;
    const auto told = run_for(notices, 1min, [&](int) {
        for (int machine = 0; machine < 47; ++machine)
            notices.see_machine("m" + std::to_string(machine), "hot");
    });
    REQUIRE(told.size() == 1);
    CHECK(told[0].count == 47);
}

TEST_CASE("only a pool that had a spare voter can lose it", "[notify]") {
    Notices notices;
    notices.see_voters(false, {}, "");
    CHECK(run_for(notices, 5s).empty());
    notices.see_voters(true, {}, "");
    CHECK(run_for(notices, 5s, [&](int) { notices.see_voters(false, {"m3"}, ""); }).size() == 1);
}

TEST_CASE("any number of people take bounded room, and all are counted", "[notify]") {
    Notices notices;
    for (int person = 0; person < 10'000; ++person)
        notices.add(held("lab", person, "p" + std::to_string(person)));
    CHECK(encode(notices).size() < 32 * kib);
    const auto told = run_for(notices, 1s);
    CHECK(told.size() == Notices::max_groups + 1);
    CHECK(total(told) == 10'000);
}

TEST_CASE("a copy repeats the call that was under way, and makes those that waited", "[notify]") {
    Notices notices;
    for (const char* owner : {"ann", "bob", "cy"}) notices.add(held(owner, 1));
    notices.pass(1s);
    CHECK(notices.next()->owner == "ann");
    notices.told();
    CHECK(notices.next()->owner == "bob");
    auto copy = decode<Notices>(encode(notices));
    const auto told = run_for(copy, 1s);
    REQUIRE(told.size() == 2);
    CHECK(told[0].owner + told[1].owner == "bobcy");
}

TEST_CASE("users' text cannot break a notice's line", "[notify]") {
    Notice notice = held("ann", 7, "a\nb");
    notice.reason = std::string("\x1b[2J\0", 5);
    CHECK(notice.message() == R"(Job 7.0 of ann (a\nb) was held: \x1b[2J\x00)");
    CHECK(notice.variables().at("GRID_PERSON") == R"(a\nb)");
}

TEST_CASE("a notify command that hangs is killed, with its children", "[notify]") {
    using Catch::Matchers::Contains;
    std::string failure;
    // On a busy machine the shell may be killed before it has said anything.
    for (Millis timeout = 200ms; failure.find("child ") == std::string::npos; timeout *= 4) {
        REQUIRE(timeout < 1min);
        failure = failure_of("sleep 600 & echo child $! >&2; wait", timeout);
        CHECK_THAT(failure, Contains("was killed after"));
    }
    CHECK(await_exit(std::stoi(failure.substr(failure.rfind(' '))), 1min));
}

TEST_CASE("a notify command's failure is told without its secrets", "[notify]") {
    using Catch::Matchers::EndsWith;
    CHECK(failure_of("true").empty());
    CHECK_THAT(failure_of("echo no 'https://chat.invalid/T0KEN' > /dev/stderr; exit 3"),
               EndsWith("exited with status 3: no ..."));
}
