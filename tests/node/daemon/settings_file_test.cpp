#include "node/daemon/settings_file.hpp"

#include "base/file.hpp"
#include "base/units.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

using namespace grid;
using namespace grid::node;

namespace {

Settings read(const std::string& text) {
    const test::TempFolder folder;
    replace_file(folder / "node.toml", text, 0644);
    return load_settings(folder / "node.toml");
}

}  // namespace

TEST_CASE("flags are remembered with their types") {
    const test::TempFolder folder;
    Settings typed{.name = "lab-1"};
    typed.merge(
        {{"cpus", "4"}, {"memory", "8G"}},
        {{"TIER", "research"}, {"Room", "209"}, {"Code", "\"7\""}, {"Fast", "true"}, {"Odd", "a \"b\" \\"}});
    save_settings(folder / "node.toml", typed);

    const Settings loaded = load_settings(folder / "node.toml");
    CHECK(loaded.name == "lab-1");
    CHECK(loaded.cpus() == 4);
    CHECK(loaded.size("memory") == 8 * gib);
    CHECK(loaded.attributes == typed.attributes);
    CHECK(loaded.attributes.at("TIER") == "\"research\"");
    CHECK(loaded.attributes.at("Room") == "209");
}

TEST_CASE("settings are read as a Windows editor saves them") {
    const Settings loaded = read("\xef\xbb\xbf\r\nCPUs = 4\r\n\r\n[Attributes]\r\nTIER = \"server\"\r\n");
    CHECK(loaded.cpus() == 4);
    CHECK(loaded.attributes.at("tier") == "\"server\"");
}

TEST_CASE("a bad setting is refused with its line") {
    const std::string line =
        GENERATE("cpus = -1", "memory = 8G", "memory = \"lots\"", "cpu = 1", "cpus = [1]", "desktop = 2");
    CHECK_THROWS_WITH(read("\n" + line + "\n"), Catch::Contains("node.toml:2: "));
}
