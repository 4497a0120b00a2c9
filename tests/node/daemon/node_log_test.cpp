#include "node/daemon/node_log.hpp"

#include "base/text.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

using namespace grid;
using namespace grid::node;

TEST_CASE("the log keeps its newest lines, in three bounded files") {
    const test::TempFolder folder;
    NodeLog log(folder / "node.log", NodeLog::Stderr::untouched, kib);
    constexpr int count = 500;
    for (int i = 1; i <= count; ++i) log.write(fmt::format("line {}", i));

    CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 3);
    std::string text;
    for (const char* name : {"node.log.2", "node.log.1", "node.log"}) text += read_file(folder / name, kib);
    const auto lines = split_list(text, "\n");
    REQUIRE(lines.size() > 60);
    for (std::size_t i = 0; i < lines.size(); ++i)
        REQUIRE_THAT(lines[i], Catch::EndsWith(fmt::format("line {}", count - lines.size() + 1 + i)));
}

TEST_CASE("lines that flood the log are counted, even if they alternate") {
    const test::TempFolder folder;
    NodeLog log(folder / "node.log", NodeLog::Stderr::untouched);
    for (int i = 0; i < 1000; ++i) {
        log.write("ping");
        log.write("pong");
    }
    log.sum_up_repeats();
    log.write("ping");

    const auto lines = split_list(read_file(folder / "node.log", mib), "\n");
    REQUIRE(lines.size() == 2 * NodeLog::max_repeats + 3);
    CHECK_THAT(lines[lines.size() - 2], Catch::EndsWith("995 more times: pong"));
    CHECK_THAT(lines.back(), Catch::EndsWith(" ping"));
}
