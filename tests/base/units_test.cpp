#include "base/units.hpp"

#include "tests/support/catch.hpp"

using namespace grid;

TEST_CASE("durations and sizes are read as people type them") {
    CHECK(parse_duration("250ms") == 250ms);
    CHECK(parse_duration(" 1.5H ") == 90min);
    CHECK(parse_duration("30") == 30s);
    CHECK(parse_size("2G") == 2 * gib);
    CHECK(parse_size("1.5 MiB") == 1536 * kib);
    CHECK(parse_size("512", mib) == 512 * mib);
}

TEST_CASE("a bad amount is refused by name") {
    const std::string text = GENERATE("", "-1", "2x", "nan", "inf", "1,5", "99999999999999999999999");
    CHECK_THROWS_WITH(parse_duration(text), Catch::Contains('"' + text + '"'));
    CHECK_THROWS_WITH(parse_size(text), Catch::Contains('"' + text + '"'));
}

TEST_CASE("amounts are shown in their largest fitting unit") {
    CHECK(format_duration(90s) == "90s");
    CHECK(format_duration(24h) == "1d");
    CHECK(format_size(1536 * mib) == "1.5 GiB");
}
