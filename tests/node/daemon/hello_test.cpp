#include "node/daemon/hello.hpp"

#include "base/file.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

using namespace grid;
using namespace grid::node;

namespace {

const gossip::Contact self{"10.0.0.1:7618", {1}}, peer{"10.0.0.2:7618", {2}};
constexpr Run own_run{5, 55};

Answer listing(std::uint32_t epoch, std::uint64_t version, Run run = {}) {
    const store::Roster roster{.version = version, .epoch{epoch}};
    return {peer, HelloReply{RosterMark::of(roster), true, roster, run}};
}

Answer denial(std::uint32_t epoch, std::uint64_t version) { return {peer, HelloReply{{{epoch}, version}}}; }

Hearing hear(const std::vector<Answer>& answers, std::optional<RosterMark> excluded = {}) {
    return weigh(answers, self.key, own_run, {.roster{.version = 10, .epoch{1}}, .excluded = excluded});
}

}  // namespace

TEST_CASE("only the newest roster says whether a node is a member") {
    struct Row {
        const char* name;
        std::vector<Answer> answers;
        std::optional<RosterMark> remembered;
        bool excluded;
    };
    const auto row = GENERATE(values<Row>({
        {"nobody answers", {}, {}, false},
        {"an older release answers", {{peer, {}}}, {}, false},
        {"a peer has not heard of the join", {denial(1, 9)}, {}, false},
        {"a peer of an older epoch", {denial(0, 99)}, {}, false},
        {"removed", {denial(1, 11)}, {}, true},
        {"removed, and one peer lags", {listing(1, 10), denial(1, 11)}, {}, true},
        {"left out of a new epoch", {denial(2, 1)}, {}, true},
        {"a recovery undid the removal", {denial(1, 11), listing(2, 3)}, {}, false},
        {"removed earlier, and nobody answers", {}, RosterMark{{1}, 11}, true},
        {"removed earlier, and listed since", {listing(2, 3)}, RosterMark{{1}, 11}, false},
    }));
    CAPTURE(row.name);
    CHECK(hear(row.answers, row.remembered).excluded.has_value() == row.excluded);
}

TEST_CASE("the newest roster and the latest run prevail, in any order") {
    const Hearing hearing = hear({listing(1, 12, {3, 9}), listing(1, 14, {4, 1}), listing(1, 13, {2, 7})});
    CHECK(hearing.roster->version == 14);
    CHECK(hearing.latest_run == Run{4, 1});
}

TEST_CASE("whatever else proves a node's own key is its twin") {
    CHECK(hear({{self, HelloReply{.member = true, .claim{true, {5, 56}}}}}).twin);
    CHECK(hear({{self, {}}}).twin);
    const Hearing echo = hear({{self, HelloReply{.member = true, .claim{true, own_run}}}});
    CHECK_FALSE((echo.twin || echo.heard || echo.listed));
}

TEST_CASE("a lineage admits its own runs, and those too old to remember") {
    Lineage lineage;
    CHECK(lineage.admits({}));
    CHECK_FALSE(lineage.admits({1, 7}));
    for (std::uint64_t number = 1; number <= 1000; ++number) lineage.add({number, 7});
    CHECK(lineage.runs.size() < 1000);
    CHECK(lineage.admits({999, 7}));
    CHECK(lineage.admits({1, 7}));
    CHECK_FALSE(lineage.admits({999, 8}));
    CHECK_FALSE(lineage.admits({1001, 7}));
}

TEST_CASE("a damaged side file is told from a missing one") {
    const test::TempFolder folder;
    CHECK(load_lineage(folder.path())->runs.empty());
    save_lineage(folder.path(), {.runs = {own_run}});
    CHECK(load_lineage(folder.path())->runs == std::vector{own_run});
    const std::string saved = read_file(folder / "lineage", kib);
    replace_file(folder / "lineage", GENERATE_COPY(saved.substr(0, 3), saved + "x", std::string()), 0600);
    CHECK_FALSE(load_lineage(folder.path()));
}
