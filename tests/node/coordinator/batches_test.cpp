#include "node/coordinator/batches.hpp"

#include "job/terms.hpp"
#include "tests/store/queue/test_state.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::store;

namespace {

struct Stored : test::State {
    Stored() { apply(Found{"pool", {"first"}, 3}); }

    void amend_alone(JobId job) {
        apply(Requeue{assign(job), "lost", false, {{"RequestMemory", std::to_string(100 + job.proc % 2)}}});
    }

    void check(std::vector<job::Selector> jobs, job::Attributes changes) {
        batches.check({index, {"ada"}, std::move(jobs), std::move(changes)});
    }

    std::vector<Proc> reshaped(BatchId id) {
        std::vector<Proc> firsts;
        for (const job::Shapes& each : batches.get(id).amended_shapes(0, queue.batch(id)->count))
            firsts.push_back(each.first);
        return firsts;
    }

    node::Batches batches{queue};
};

}  // namespace

TEST_CASE("only the amendments of unfinished jobs are reshaped, and a retry reports its own", "[batches]") {
    Stored pool;
    const BatchId id = pool.submit(6);
    for (Proc proc = 0; proc < 6; ++proc) pool.amend_alone({id, proc});
    pool.finish(pool.assign({id, 0}));
    pool.finish(pool.assign({id, 1}), 1);
    pool.act(Verb::remove, {{id, 2}});
    pool.act(Verb::hold, {{id, 3}});
    pool.assign({id, 4});
    CHECK(pool.reshaped(id) == std::vector<Proc>{3, 4, 5});

    const std::uint64_t request = ++pool.index;
    const Applied applied =
        apply_entry(pool.table, request, {pool.time, {Retry{{request, {"ada"}, {{id}}}}}});
    REQUIRE(applied.amended.size() == 1);
    CHECK((applied.amended[0].first == 1 && applied.amended[0].end == 2));
    CHECK(pool.reshaped(id) == std::vector<Proc>{1, 3, 4, 5});
}

TEST_CASE("a batch that is dropped leaves memory, and is read again if asked for", "[batches]") {
    Stored pool;
    const BatchId id = pool.submit(6);
    const std::weak_ptr description = pool.batches.get(id).description;
    pool.batches.drop(id);
    pool.batches.drop(id);
    CHECK(description.expired());
    CHECK(pool.batches.get(id).description->batch.count == 6);
}

TEST_CASE("the limits of an edit hold for the whole request, and count each job once", "[batches]") {
    Stored pool;
    const BatchId one = pool.submit(1100), other = pool.submit(1100);
    CHECK_NOTHROW(pool.check(std::vector<job::Selector>(100, {one}), {{"Rank", "ProcId"}}));
    CHECK_THROWS_WITH(pool.check({{one}, {other}}, {{"Rank", "ProcId"}}), Catch::Contains("differ too much"));
}

TEST_CASE("an edit is checked with a wide amendment that follows many narrow ones", "[batches]") {
    Stored pool;
    const BatchId id = pool.submit(1'000'000);
    for (Proc proc = 0; proc < 510; ++proc) pool.amend_alone({id, proc});
    const Amend earlier{pool.index, {"ada"}, {{id}}, {{"Rank", "Size"}}};
    while ((pool.apply(earlier) & more_to_do) != 0) continue;
    CHECK_NOTHROW(pool.check({{id}}, {{"Size", "1"}}));
    CHECK_THROWS_WITH(pool.check({{id}}, {{"Size", "ProcId"}}), Catch::Contains("differ too much"));
}
