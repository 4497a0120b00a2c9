#include "tests/store/queue/test_state.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::store;
using Catch::Contains;

namespace {

Member member(const std::string& name, std::uint8_t key) { return {name, {"127.0.0.1:1", {key}}}; }

}  // namespace

TEST_CASE("an invitation admits machines until it is used up or expires") {
    test::State state;
    const Hash secret = hash_of_secret("secret");
    state.apply(Found{"pool", member("a", 1)});
    state.apply(Invitation{secret, 1h, 2});

    CHECK_THROWS_WITH(state.apply(Join{hash_of_secret("guess"), member("b", 2)}), Contains("does not know"));
    CHECK_THROWS_WITH(state.apply(Join{secret, member("A", 2)}), Contains("already has a node named a"));
    state.apply(Join{secret, member("b", 2)});
    state.apply(Join{secret, member("b", 2)});  // a retry costs no use
    SECTION("used up") {
        state.apply(Join{secret, member("c", 3)});
        CHECK_THROWS_WITH(state.apply(Join{secret, member("d", 4)}), Contains("used up"));
        CHECK(read_roster(state.table).members.size() == 3);
    }
    SECTION("expired") {
        state.time += 61min;
        CHECK_THROWS_WITH(state.apply(Join{secret, member("c", 3)}), Contains("expired 1m ago"));
    }
}

TEST_CASE("a change of settings is made whole or not at all") {
    test::State state;
    state.apply(Found{"pool", member("a", 1)});
    CHECK_THROWS_WITH(state.apply(Configure{{{"admins", "ada"}, {"lease", "soon"}}}),
                      Contains("not a duration"));
    CHECK(read_roster(state.table).settings.admins.empty());
}

TEST_CASE("each account keeps a uid of its own") {
    test::State state;
    state.submit(1, "ada");
    const std::uint32_t uid = job_uid(state.table, "ada");
    state.submit(1, "bob");
    state.submit(1, "ada");
    CHECK(job_uid(state.table, "ada") == uid);
    CHECK(job_uid(state.table, "bob") != uid);
}
