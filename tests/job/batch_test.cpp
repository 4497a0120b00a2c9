#include "job/batch.hpp"

#include <zstd.h>

#include <random>

#include "base/codec.hpp"
#include "job/eval.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::job;
using Catch::Contains;
using namespace std::string_literals;

namespace {

BatchReader reader_of(const Batch& batch) {
    return BatchReader(std::make_shared<const Batch>(decode<Batch>(encode(batch))));
}

Bytes packed(std::string_view cells) {
    Bytes block(ZSTD_compressBound(cells.size()), '\0');
    block.resize(ZSTD_compress(block.data(), block.size(), cells.data(), cells.size(), 1));
    return block;
}

std::string text_of(std::size_t bytes) { return classad::quote(std::string(bytes, 'x')); }

}  // namespace

TEST_CASE("attributes may appear, vary and vanish at any job") {
    std::mt19937 random(GENERATE(1U, 2U, 3U, 4U));
    const std::array<const char*, 5> names{"a", "B", "b", "Cc", "d"};
    const std::array<Proc, 8> copies{0, 1, 1, 1, 7, 1023, 1024, 2500};
    BatchBuilder builder;
    std::vector<std::pair<Attributes, Proc>> runs;
    Attributes job{{"Cmd", "\"run\""}};
    for (int i = 0; i < 40; ++i) {
        const char* name = names[random() % names.size()];
        job.erase(name);
        if (random() % 3 != 0) job[name] = std::to_string(random() % 4);
        runs.emplace_back(job, copies[random() % copies.size()]);
        builder.add(job, runs.back().second);
    }
    const Batch batch = builder.finish();
    check_batch(batch);
    CHECK(batch.shared.contains("Cmd"));

    BatchReader reader = reader_of(batch);
    Proc proc = batch.count;
    for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
        for (Proc i = 0; i < run->second; ++i) {
            Attributes read = reader.attributes(--proc);
            const auto same = [&](const auto& entry) { return read[entry.first] == entry.second; };
            if (read.size() != run->first.size() || !std::ranges::all_of(run->first, same))
                FAIL("job " << proc);
        }
    }
    CHECK(proc == 0);
}

TEST_CASE("copies of a job take next to no room") {
    BatchBuilder builder;
    builder.add({{"Args", text_of(500'000)}}, max_batch_jobs);
    CHECK_THROWS_WITH(builder.add({}), Contains("10000001 jobs"));
    CHECK(builder.finish().columns.empty());

    builder.add({{"N", "1"}}, 1'000'000);
    builder.add({{"N", "2"}}, 1'000'000);
    const Batch batch = builder.finish();
    check_batch(batch);
    CHECK(encode(batch).size() < 50'000);
    BatchReader reader = reader_of(batch);
    CHECK(reader.cell(0, 999'999) == "1");
    CHECK(reader.cell(0, 1'000'000) == "2");
    CHECK_THROWS_WITH(reader.cell(0, 2'000'000), Contains("has no job 2000000"));
}

TEST_CASE("a job's ad knows its numbers") {
    BatchBuilder builder;
    builder.add({{"Sum", "ClusterId + ProcId + N"}, {"N", "100"}});
    builder.add({{"Sum", "ClusterId + ProcId + N"}, {"N", "200"}});
    CHECK(classad::evaluate_attribute("Sum", reader_of(builder.finish()).ad(30, 1)).text() == "231");
    CHECK_THROWS_WITH(to_ad({{"Rank", "1 +"}}), Contains("attribute Rank: column 4"));
}

TEST_CASE("the builder refuses what a batch cannot hold") {
    BatchBuilder builder;
    SECTION("a large job") {
        CHECK_THROWS_WITH(builder.add({{"A", text_of(600'000)}, {"B", text_of(600'000)}}),
                          Contains("one job"));
    }
    SECTION("a NUL") { CHECK_THROWS_WITH(builder.add({{"A", "1\0"s}}), Contains("NUL")); }
    SECTION("large neighbours that differ") {
        builder.add({{"A", text_of(500'000)}}, 1000);
        CHECK_THROWS_WITH(builder.add({{"A", "1"}}), Contains("consecutive jobs"));
    }
    SECTION("a new attribute in every job") {
        const auto fill = [&] {
            for (int i = 0; i < 2000; ++i) builder.add({{fmt::format("A{}", i), "1"}});
        };
        CHECK_THROWS_WITH(fill(), Contains("more than 1024 attributes"));
    }
}

TEST_CASE("a batch from a client is checked") {
    const Bytes good = packed("a\0b\0c\0"s);
    // A frame's header alone, which claims 2 GiB.
    const Bytes bomb = "\x28\xb5\x2f\xfd\xa0\x00\x00\x00\x80"s;
    const Bytes large = packed(text_of(600'000) + '\0');
    const std::vector<std::pair<Batch, const char*>> rows{
        {{0, {}, {}}, "no jobs"},
        {{max_batch_jobs + 1, {}, {}}, "limit is 10000000"},
        {{1, {{"two words", "1"}}, {}}, "cannot name an attribute"},
        {{1, {{"procid", "1"}}, {}}, "cannot set procid"},
        {{1, {{"A", "1 +"}}, {}}, "attribute A"},
        {{3, {{"a", "1"}}, {{"A", {good}}}}, "sets A twice"},
        {{2000, {}, {{"A", {good}}}}, "has 1 blocks, not 2"},
        {{2, {}, {{"A", {good}}}}, "cannot be unpacked"},
        {{4, {}, {{"A", {good}}}}, "cannot be unpacked"},
        {{3, {}, {{"A", {good.substr(0, good.size() - 1)}}}}, "cannot be unpacked"},
        {{3, {}, {{"A", {Bytes("not a frame")}}}}, "no valid header"},
        {{2, {}, {{"A", {packed("1\0(\0"s)}}}}, "attribute A"},
        {{3, {}, {{"A", {bomb}}}}, "consecutive jobs"},
        {{3, {}, {{"A", {large}}, {"B", {large}}}}, "one job"},
        {{2048 * 1024, {}, {{"A", std::vector(2048, large)}}}, "differ between jobs"},
    };
    for (const auto& row : rows) CHECK_THROWS_WITH(check_batch(row.first), Contains(row.second));
    CHECK_NOTHROW(check_batch({3, {}, {{"A", {good}}}}));
    CHECK_THROWS_AS(reader_of({3, {}, {{"A", {bomb}}}}).cell(0, 0), Error);
}

TEST_CASE("eval_text says which text is bad") {
    CHECK(eval_text("a + b + time()", "[a = 1]", "[b = 20]", 300, 0).text() == "321");
    CHECK(eval_text("a", "", " ", 0, 0).text() == "undefined");
    CHECK_THROWS_WITH(eval_text("1 +", "[]", "[]", 0, 0), Contains("the expression"));
    CHECK_THROWS_WITH(eval_text("1", "a = 1", "[]", 0, 0), Contains("the MY ad"));
    CHECK_THROWS_WITH(eval_text("1", "[]", "[a]", 0, 0), Contains("the TARGET ad"));
}
