#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "store/raft/log.hpp"
#include "tests/store/on_disk.hpp"

namespace grid::store::test {
namespace {

namespace fs = std::filesystem;

// Two sessions of flushed turns: the first ends up in a table, and the second stays in the log.
struct Used : OnDisk {
    Used() {
        write_turns("a");
        reopen();
        write_turns("b");
        rocks.reset();
    }

    void write_turns(const std::string& name) {
        for (int turn = 0; turn < turns; ++turn) {
            rocks->put(fmt::format("{}{:03}", name, turn), random_bytes(100));
            rocks->put("Sturn", name + std::to_string(turn));
            REQUIRE(rocks->flush_now());
        }
    }

    int count(std::string_view prefix) const {
        int found = 0;
        rocks->scan(prefix, {}, [&](std::string_view, std::string_view) { return ++found > 0; });
        return found;
    }

    bool in_doubt() const { return raft::Log(*rocks, {}).in_doubt(); }

    std::string file(std::string_view part, const std::string& in = "db") const {
        std::string newest;
        for (const auto& entry : fs::directory_iterator(folder / in)) {
            if (entry.path().filename().native().find(part) != std::string::npos)
                newest = std::max(newest, entry.path().native());
        }
        REQUIRE(!newest.empty());
        return newest;
    }

    // The loss is told once, and its note stays.
    void check_loss_is_settled() {
        CHECK(!rocks->loss().empty());
        reopen();
        CHECK(rocks->loss().empty());
        CHECK(in_doubt());
    }

    static constexpr int turns = 40;
};

void scribble_on(const std::string& path) {
    write_at(open_file(path, O_WRONLY), fs::file_size(path) / 2, "not what was written", path);
}

// Every write beyond a file's first byte fails while it lives.
struct FailingWrites {
    FailingWrites() {
        std::signal(SIGXFSZ, SIG_IGN);
        getrlimit(RLIMIT_FSIZE, &before);
        const rlimit tiny{1, before.rlim_max};
        setrlimit(RLIMIT_FSIZE, &tiny);
    }
    ~FailingWrites() { setrlimit(RLIMIT_FSIZE, &before); }
    rlimit before{};
};

}  // namespace

TEST_CASE_METHOD(Used, "a sound database reports no loss, through tables, compactions and restarts") {
    for (int session = 0; session < 6; ++session) {
        reopen();
        REQUIRE(rocks->loss().empty());
        REQUIRE(rocks->get("session").value_or("-1") == std::to_string(session - 1));
        for (int turn = 0; turn < 300 * (session % 3); ++turn) {
            rocks->put("c" + std::to_string(turn), std::string(20 * kib, 'x'));
            rocks->end_turn();
        }
        rocks->put("session", std::to_string(session));
        if (session % 2 == 1) rocks->erase_prefix("c");
        rocks->end_turn();
    }
    CHECK_FALSE(in_doubt());
    CHECK_FALSE(fs::exists(folder / "db.damaged"));
}

TEST_CASE_METHOD(Used, "flushed writes that the log has lost are noticed, and whole turns remain") {
    const std::string log = file(".log");
    SECTION("damaged") { scribble_on(log); }
    SECTION("cut short") { fs::resize_file(log, fs::file_size(log) / 2); }
    const std::string evidence = read_file(log, mib);
    reopen();
    CHECK(count("a") == turns);
    CHECK(count("b") < turns);
    CHECK(rocks->get("Sturn") == "b" + std::to_string(count("b") - 1));
    CHECK(read_file(file(".log", "db.damaged"), mib) == evidence);
    check_loss_is_settled();
}

TEST_CASE_METHOD(Used, "a log that is gone is noticed") {
    fs::remove(file(".log"));
    reopen();
    CHECK(rocks->get("Sturn") == "a39");
    check_loss_is_settled();
}

TEST_CASE_METHOD(Used, "a torn write that was never flushed is no loss") {
    write_all(open_file(file(".log"), O_WRONLY | O_APPEND), "half of a record", "the log");
    reopen();
    CHECK(rocks->loss().empty());
    CHECK(count("b") == turns);
}

TEST_CASE("wherever the manifest is cut, the database never silently lacks its middle") {
    const std::size_t cut = GENERATE(1, 20, 45, 70, 100, 150);
    CAPTURE(cut);
    Used used;
    const std::string manifest = used.file("MANIFEST");
    fs::resize_file(manifest, fs::file_size(manifest) - std::min<std::size_t>(cut, fs::file_size(manifest)));
    used.reopen();
    CHECK((used.count("a") == Used::turns || used.count("b") == 0));
    CHECK((used.count("b") == Used::turns || used.in_doubt()));
}

TEST_CASE_METHOD(Used, "a database that does not open is salvaged, without its log and state") {
    int kept = 2 * turns;
    SECTION("damaged manifest") { scribble_on(file("MANIFEST")); }
    SECTION("no manifest") { fs::remove(file("MANIFEST")); }
    SECTION("no pointer to the manifest") { fs::remove(file("CURRENT")); }
    SECTION("condemned") { condemn_database(folder / "db", "a test said so"); }
    SECTION("damaged table") {
        scribble_on(file(".sst"));
        kept = turns;
    }
    SECTION("no table") {
        fs::remove(file(".sst"));
        kept = turns;
    }
    SECTION("no folder") {
        fs::remove_all(folder / "db");
        kept = 0;
    }
    reopen();
    CHECK(count("a") + count("b") >= kept);
    CHECK_FALSE(rocks->get("Sturn"));
    CHECK(fs::exists(folder / "db.damaged/REASON"));
    check_loss_is_settled();
}

TEST_CASE_METHOD(Used, "a salvage that was interrupted begins again from the damaged files") {
    condemn_database(folder / "db", "a test said so");
    fs::rename(folder / "db", folder / "db.damaged");
    reopen();
    CHECK(count("a") + count("b") == 2 * turns);
    CHECK_THAT(rocks->loss(), Catch::Contains("a test said so"));
    check_loss_is_settled();
}

TEST_CASE_METHOD(Used, "a read that meets damage says so") {
    reopen();
    scribble_on(file(".sst"));
    CHECK(rocks->damage().empty());
    CHECK_THROWS_AS(count("b"), DatabaseDamaged);
    CHECK_THAT(rocks->damage(), Catch::Contains("Corruption"));
}

TEST_CASE_METHOD(Used, "a file that may not be read is no damage") {
    const std::string locked = file(GENERATE(".sst", ".log", "MANIFEST", "CURRENT"));
    CAPTURE(locked);
    const bool is_root = geteuid() == 0;
    constexpr uid_t somebody = 61703;
    for (const auto& entry : fs::recursive_directory_iterator(folder.path()))
        REQUIRE((!is_root || chown(entry.path().c_str(), somebody, somebody) == 0));
    REQUIRE((!is_root || (chown(folder.path().c_str(), somebody, somebody) == 0 && seteuid(somebody) == 0)));
    fs::permissions(locked, fs::perms::none);
    CHECK_THROWS_WITH(reopen(), Catch::Contains("Permission denied"));
    fs::permissions(locked, fs::perms::owner_all);
    REQUIRE((!is_root || seteuid(0) == 0));

    reopen();
    CHECK(rocks->loss().empty());
    CHECK(rocks->get("Sturn") == "b39");
}

TEST_CASE_METHOD(Used, "peeking reads the log too, and changes no file") {
    const auto files = [&] {
        std::map<std::string, std::string> contents;
        for (const auto& entry : fs::directory_iterator(folder / "db"))
            contents[entry.path()] = read_file(entry.path(), mib);
        return contents;
    };
    const auto before = files();
    CHECK(peek_at_database(folder / "db", "Sturn") == "b39");
    CHECK((files() == before));
    CHECK_FALSE(peek_at_database(folder / "none", "Sturn"));
    CHECK_FALSE(fs::exists(folder / "none"));
}

TEST_CASE_METHOD(Used, "a stalled database shows every turn, ends no flush, and reopens without loss") {
    reopen();
    for (int i = 0; i < 300; ++i) rocks->put("c" + std::to_string(i), "old");
    REQUIRE(rocks->flush_now());
    // The larger one overflows the log's buffer, and so fails in the write rather than in the flush.
    const std::size_t size = GENERATE(1 * kib, 3 * mib);
    bool flushed = false;
    {
        const FailingWrites failing;
        rocks->put("d", std::string(size, 'x'));
        rocks->flush([&] { flushed = true; });
        rocks->end_turn();
        if (rocks->stall().empty()) finish_a_flush();
    }
    REQUIRE(!rocks->stall().empty());

    rocks->erase_prefix("c");
    rocks->put("c1", "ended");
    rocks->flush([&] { flushed = true; });
    rocks->end_turn();
    rocks->put("c2", "unfinished");
    CHECK(listing(*rocks, "c") == "c1=ended c2=unfinished ");
    CHECK(listing(*rocks->view(), "c") == "c1=ended ");
    CHECK(rocks->get("d"));
    CHECK(rocks->stalled_bytes() > 0);
    CHECK(rocks->damage().empty());
    CHECK_FALSE(rocks->flush_now());

    reopen();
    CHECK_FALSE(flushed);
    CHECK(rocks->loss().empty());
    CHECK(count("c") == 300);
}

}  // namespace grid::store::test
