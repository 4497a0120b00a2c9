#include "store/queue/checkpoints.hpp"

#include "tests/store/queue/test_state.hpp"
#include "tests/support/catch.hpp"

namespace grid::store {
namespace {

struct Saving : test::State {
    JobId job;
    AttemptId attempt;

    Saving() {
        apply(Found{"pool", {"one"}, format_level});
        job = {submit(1), 0};
        attempt = assign(job);
    }

    static Checkpoint made(AttemptId by, std::uint32_t serial, std::size_t copies = 2) {
        return {by.number, serial, {.listing = Blob{}, .holders = std::vector<NodeId>(copies)}};
    }
    bool save(std::uint32_t serial, std::size_t copies = 2) {
        return apply(SaveCheckpoint{job, made(attempt, serial, copies)}) == 1;
    }
    bool is_needed(std::uint32_t serial) const {
        return checkpoint_is_needed(table, checkpoint_pin(job, made(attempt, serial)));
    }
};

TEST_CASE_METHOD(Saving, "the last two checkpoints are kept, and any that may still come") {
    for (const std::uint32_t serial : {1, 2, 3}) CHECK(save(serial));
    CHECK_FALSE(save(1));
    CHECK(std::vector{is_needed(1), is_needed(2), is_needed(3), is_needed(4)} ==
          std::vector{false, true, true, true});
}

TEST_CASE_METHOD(Saving, "checkpoints on one machine never push out the last that is on two") {
    save(1);
    for (const std::uint32_t serial : {2, 3}) save(serial, 1);
    CHECK(std::vector{is_needed(1), is_needed(2), is_needed(3)} == std::vector{true, false, true});
}

TEST_CASE_METHOD(Saving, "a stopped attempt may save until the next begins") {
    apply(Requeue{attempt, "evicted"});
    CHECK(save(1));
    assign(job);
    CHECK_FALSE(save(2));
    CHECK(is_needed(1));
    CHECK_FALSE(is_needed(2));
}

TEST_CASE_METHOD(Saving, "checkpoints go when their job ends") {
    save(1);
    GENERATE(true, false) ? finish(attempt) : act(Verb::remove, {{job.batch}});
    CHECK_FALSE(is_needed(1));
    CHECK_FALSE(save(2));
}

}  // namespace
}  // namespace grid::store
