#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/error.hpp"

namespace grid::test {

// A new folder that goes away, with all that it holds, at the end of the test.
class TempFolder {
public:
    TempFolder() : path_(std::filesystem::temp_directory_path() / "grid-test-XXXXXX") {
        if (mkdtemp(path_.data()) == nullptr) throw os_error("make a temporary folder");
    }
    TempFolder(const TempFolder&) = delete;
    ~TempFolder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    const std::string& path() const { return path_; }
    std::string operator/(const std::string& name) const { return path_ + "/" + name; }

private:
    std::string path_;
};

}  // namespace grid::test
