#include "base/codec.hpp"

#include <map>

#include "base/units.hpp"
#include "tests/support/catch.hpp"

using namespace grid;

namespace {

struct Old {
    std::string name;
    GRID_FIELDS(name)
};

struct New {
    std::string name;
    std::uint8_t count = 7;
    std::optional<Millis> wait;
    std::map<std::string, Bytes> files;
    std::variant<double, std::vector<int>> extra;
    GRID_FIELDS(name, count, wait, files, extra)
};

}  // namespace

TEST_CASE("a struct comes back the same, by position and by name") {
    const New sent{"a", 3, 5ms, {{"f", Bytes("\0\xff", 2)}}, std::vector{-1, 2}};
    Packer packer{.named = GENERATE(false, true)};
    pack(packer, sent);
    const auto as_tuple = [](const auto&... fields) { return std::tuple(fields...); };
    CHECK(decode<New>(packer.out).with_fields(as_tuple) == sent.with_fields(as_tuple));
}

TEST_CASE("a struct that gained fields reads and is read by its older form") {
    CHECK(decode<New>(encode(Old{"a"})).count == 7);
    CHECK(decode<Old>(encode(New{"b"})).name == "b");
}

TEST_CASE("a duration is read as no more than can be calculated with") {
    CHECK(decode<Millis>(encode(Millis::max())) == codec::longest_duration);
    CHECK(decode<Millis>(encode(Millis::min())) == -codec::longest_duration);
    using Micros = std::chrono::microseconds;
    CHECK(decode<Micros>(encode(Micros::max())) == codec::longest_duration);

    const Millis long_enough = GENERATE(1, -1) * std::chrono::years(5000);
    CHECK(decode<Millis>(encode(long_enough)) == long_enough);
    CHECK(decode<Micros>(encode(Micros(long_enough))) == long_enough);
}

TEST_CASE("a whole real stays a real") { CHECK(Document(encode(2.0)).root().kind() == Packed::Kind::real); }

TEST_CASE("malformed input is refused before anything is allocated for it") {
    struct Row {
        const char* name;
        std::string bytes;
    };
    const auto row = GENERATE(values<Row>({
        {"empty", ""},
        {"claims four billion elements", "\xdd\xff\xff\xff\xff"},
        {"nested a million deep", std::string(1'000'000, '\x91') + '\x01'},
        {"trailing bytes", encode(Old{"a"}) + "x"},
        {"wrong type", encode(std::vector{1})},
        {"number too large", encode(std::pair{std::string("a"), 256})},
    }));
    CAPTURE(row.name);
    CHECK_THROWS_WITH(decode<New>(row.bytes), Catch::StartsWith("malformed message"));
}

TEST_CASE("the refusal of a named field names it") {
    const std::map<std::string, std::string> message{{"count", "three"}};
    CHECK_THROWS_WITH(decode<New>(encode(message)), Catch::Contains("\"count\""));
}
