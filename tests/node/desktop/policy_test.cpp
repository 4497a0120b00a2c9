#include "node/desktop/policy.hpp"

#include "tests/support/catch.hpp"

namespace grid::node {
namespace {

constexpr Millis boot = 10h, idle = boot + 1h;

TEST_CASE("a desktop counts as used until it has been watched for long enough") {
    const OwnerPolicy policy({}, boot);
    CHECK(policy.presence(boot + 59s).frozen);
    CHECK_FALSE(policy.presence(boot + 1min).frozen);
    CHECK(policy.presence(boot + 299s).reason == "not yet idle for 5m");
    CHECK(policy.presence(boot + 5min) == Presence{});
}

TEST_CASE("only unbroken use evicts") {
    const Millis gap = GENERATE(Millis(59s), Millis(61s));
    OwnerPolicy policy({}, boot);
    for (int press = 0; press <= 6; ++press) policy.see("keys", idle + press * gap);
    const Presence presence = policy.presence(idle + 6 * gap);
    CHECK(presence.frozen);
    CHECK(presence.reason == "in use: keys");
    CHECK(presence.eviction.empty() == (gap > 1min));
}

TEST_CASE("the quiet before a thaw is not use") {
    OwnerPolicy policy({}, boot);
    for (int press = 0; press <= 9; ++press) policy.see("keys", idle + press * 30s);
    CHECK(policy.presence(idle + 320s).frozen);
    CHECK(policy.presence(idle + 320s).eviction.empty());
}

TEST_CASE("a lack of memory evicts at once, but only for an owner who is there") {
    OwnerPolicy policy({}, boot);
    policy.set_short_of_memory(true);
    CHECK(policy.presence(idle) == Presence{});
    policy.see("keys", idle);
    CHECK(policy.presence(idle).urgent);
}

TEST_CASE("doubt counts as use, up to its end") {
    OwnerPolicy policy({}, boot);
    policy.set_doubt("no keyboard can be read", idle);
    CHECK(policy.presence(idle + 1h).reason == "no keyboard can be read");
    CHECK_FALSE(policy.presence(idle + 1h).eviction.empty());
    policy.set_doubt("", idle + 1h);
    CHECK(policy.presence(idle + 1h + 1s).frozen);
    CHECK(policy.presence(idle + 2h) == Presence{});
}

TEST_CASE("a short pause freezes, and a long one evicts") {
    const Millis length = GENERATE(Millis(1min), Millis(2h));
    OwnerPolicy policy({}, boot);
    policy.pause(idle + length, "paused", idle);
    CHECK(policy.presence(idle).frozen);
    CHECK(policy.presence(idle).eviction.empty() == (length == 1min));
    CHECK(policy.presence(idle + length) == Presence{});
}

}  // namespace
}  // namespace grid::node
