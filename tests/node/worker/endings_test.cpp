#include "node/worker/endings.hpp"

#include "tests/support/catch.hpp"

namespace grid::node {

TEST_CASE("a full disk holds only the job that seems to have filled it", "[endings]") {
    struct Row {
        const char* name;
        std::uint32_t ordinal;
        std::uint64_t requested, folder, available;
        bool held;
    };
    const auto row = GENERATE(values<Row>({
        {"large, and may fit elsewhere", 2, 0, 50 * gib, 0, false},
        {"large wherever it goes", 3, 0, 50 * gib, 0, true},
        {"small, on a disk that others keep full", 100, 0, 500 * mib, 0, false},
        {"small, with room again at its end", 9, 0, mib, 50 * gib, false},
        {"always so", 10, 0, mib, 50 * gib, true},
        {"within what it was promised", 100, 200 * gib, 50 * gib, 50 * gib, false},
        {"promised no room for the copy", 3, 60 * gib, 50 * gib, 0, true},
    }));
    CAPTURE(row.name);
    Assignment assignment{.ordinal = row.ordinal,
                          .resources = {.cpus = 1, .disk_kb = static_cast<std::int64_t>(row.requested / kib)},
                          .limited = true};
    if (row.requested != 0) assignment.attributes["RequestDisk"] = std::to_string(row.requested / kib);
    const Ending ending = ending_for_full_disk("m1", assignment, {}, {row.folder, row.available, 1000 * gib});
    CHECK(ending.hold.has_value() == row.held);
    CHECK(ending.machine_fault != row.held);
}

TEST_CASE("no job is killed for a limit that its coordinator could not explain", "[endings]") {
    Assignment assignment{.resources = {.cpus = 8, .memory_mb = 100, .disk_kb = 10},
                          .attributes = {{"RequestDisk", "10"}},
                          .limited = GENERATE(false, true),
                          .time_limit = 1h};
    const launcher::Limits limits = limits_of(assignment);
    CHECK(limits.memory_bytes == (assignment.limited ? 100 * mib : 0));
    CHECK(limits.disk_bytes == (assignment.limited ? 10 * kib : 0));
    CHECK(limits.time.has_value() == assignment.limited);
    CHECK(limits.processes == 8192);
}

TEST_CASE("a job's last words are a few lines of whole characters", "[endings]") {
    CHECK(last_words_of("1\n2\n\n3\r4\r\n5\n6\ta\x1b\n") == "2\n3\n4\n5\n6 a\\x1b");
    CHECK(last_words_of("cut \xe2\x82") == "cut \xef\xbf\xbd");
    std::string euros;
    for (int i = 0; i < 500; ++i) euros += "€";
    const std::string words = last_words_of(euros + "!");
    CHECK(words.size() <= 600);
    CHECK(words.starts_with("...€"));
    CHECK(words.ends_with("€!"));
}

}  // namespace grid::node
