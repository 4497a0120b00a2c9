#include "node/home/steps.hpp"

#include "base/file.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

using namespace grid;
using namespace grid::node;

TEST_CASE("an append that is repeated adds only what is missing") {
    const std::string text = "005 (1.0)\n...\n005 (1.1)\n...\n", foreign = "000 (2.0)\n...\n";
    CHECK(unwritten_part(text, "") == text);
    CHECK(unwritten_part(text, foreign) == text);
    CHECK(unwritten_part(text, foreign + text + foreign).empty());
    CHECK(unwritten_part(text, text.substr(0, 17) + foreign) == "005 (1.1)\n...\n");
    for (std::size_t cut = 1; cut < text.size(); ++cut) {
        CHECK(unwritten_part(text, foreign + text.substr(0, cut)) == text.substr(cut));
    }
}

TEST_CASE("a delivery can be replayed from any step") {
    const test::TempFolder folder;
    const std::string temporary = folder / "new/.t", result = folder / "new/result",
                      log = folder / "logs/job.log";
    const std::vector<Step> stage{step::Write{temporary, 0, "ab"}, step::Write{temporary, 2, "c", 0444},
                                  step::Measure{log}};
    apply_steps(stage);
    REQUIRE(apply_steps(stage) == std::vector<std::uint64_t>{0});

    const std::vector<Step> commit{step::Rename{temporary, result}, step::Append{log, 0, "done\n"},
                                   step::Flush{{result, log}}};
    apply_steps({commit.begin(), commit.begin() + GENERATE(0, 1, 2, 3)});
    apply_steps(commit);
    CHECK(read_file(result, 10) == "abc");
    CHECK(read_file(log, 10) == "done\n");
    CHECK(std::filesystem::status(result).permissions() == std::filesystem::perms{0444});
}

TEST_CASE("a temporary file that went missing does not count as delivered") {
    const test::TempFolder folder;
    CHECK_THROWS_WITH(apply_steps({step::Rename{folder / ".t", folder / "result"}}),
                      Catch::Contains("result"));
}

TEST_CASE("a link in a temporary file's place is not followed") {
    const test::TempFolder folder;
    replace_file(folder / "precious", "kept", 0644);
    std::filesystem::create_symlink(folder / "precious", folder / ".t");
    apply_steps({step::Write{folder / ".t", 0, "new", 0644}});
    CHECK(read_file(folder / "precious", 10) == "kept");
}
