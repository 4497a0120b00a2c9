#include "base/spelling.hpp"

#include "tests/support/catch.hpp"

using namespace grid;

TEST_CASE("a mistyped word is given its nearest name") {
    const auto [typed, meant] = GENERATE(table<std::string, std::string>({
        {"memory", "Memory"},
        {"MEMROY", "Memory"},
        {"leases", "lease"},
        {"release", "release"},
        {"elease", "lease"},
        {"memoranda", "none"},
        {"xy", "none"},
        {"mr", "rm"},
        {"emmroy", "Memory"},
        {"", "none"},
        {std::string(1'000'000, 'm'), "none"},
    }));
    CHECK(nearest_name(typed, {"lease", "release", "Memory", "rm"}).value_or("none") == meant);
}
