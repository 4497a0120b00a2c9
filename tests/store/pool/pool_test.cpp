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

TEST_CASE("each part of an allowance comes from the most particular setting") {
    PoolSettings settings = Roster{.format = 3}.settings_with({{"max_gpus", "2"},
                                                               {"max_gpus.lab", "4"},
                                                               {"max_time", "2d"},
                                                               {"max_cpus.*/*", "64"},
                                                               {"max_cpus.lab/*", "32"},
                                                               {"weight.lab/a.lovelace", "2.5"},
                                                               {"max_cpus.*/bob", "0"}});
    CHECK(settings.allowance_of("other").max_gpus == 2);
    CHECK(settings.allowance_of("lab").max_gpus == 4);
    CHECK(settings.allowance_of("lab").max_time == 48h);
    CHECK(!settings.allowance_of("lab").max_cpus);
    CHECK(settings.allowance_of("other", "eve").max_cpus == 64);
    CHECK(settings.allowance_of("lab", "bob").max_cpus == 0);
    const Allowance ada = settings.allowance_of("lab", "a.lovelace");
    CHECK((ada.weight == 2.5 && ada.max_cpus == 32 && !ada.max_gpus));

    CHECK(Roster{.format = format_level}.settings_with(settings.shown()).shown() == settings.shown());
    settings.set("max_gpus.lab", "none");
    CHECK(settings.allowance_of("lab").max_gpus == 2);
    CHECK(!settings.allowances.contains("lab"));
}

TEST_CASE("a bad setting is refused by name, with a cure") {
    struct Row {
        const char *name, *value, *words;
    };
    const auto row = GENERATE(values<Row>({{"max_gpu", "1", "did you mean max_gpus?"},
                                           {"wieght.ada", "1", "did you mean weight?"},
                                           {"notify_user", "root", "no setting \"notify_user\""},
                                           {"lease.ada", "9s", "the same for everyone"},
                                           {"weight.", "1", "names no account"},
                                           {"weight.lab/", "1", "names no account"},
                                           {"weight.ada", "0", "not a weight"},
                                           {"weight.ada", "nan", "not a weight"},
                                           {"max_cpus", "1.5", "not a count"},
                                           {"max_gpus", "-1", "not a count"},
                                           {"max_time", "3 fortnights", "not a duration"},
                                           {"half_life", "0", "too short"},
                                           {"memory_doubling", "maybe", "neither true nor false"}}));
    CAPTURE(row.name, row.value);
    try {
        PoolSettings().set(row.name, row.value);
        FAIL("it was taken");
    } catch (const Error& error) {
        CHECK_THAT(error.message + "; " + error.cure, Contains(row.words));
    }
}

TEST_CASE("the number of allowances is bounded") {
    PoolSettings settings;
    for (int i = 0; i < 1000; ++i) settings.set(fmt::format("weight.user{}", i), "2");
    CHECK_THROWS_WITH(settings.set("weight.another", "2"), Contains("the limit"));
    CHECK_NOTHROW(settings.set("max_gpus.user7", "1"));
}

TEST_CASE("notify waits for format 3, and runs as whoever set it") {
    test::State state;
    state.apply(Found{"pool", member("a", 1), 2});
    const Configure notify{{{"notify", "mail root"}}, "carol"};
    CHECK_THROWS_WITH(state.apply(notify), Contains("needs format 3"));
    state.apply(RaiseFormat{3});
    state.apply(notify);
    state.apply(Configure{{{"lease", "9s"}}, "dave"});
    CHECK(read_roster(state.table).settings.notify_user == "carol");
    state.apply(Configure{{{"notify", ""}}, "dave"});
    CHECK(read_roster(state.table).settings.notify_user.empty());
}
