#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace grid::cli {

// The places to which results will be written. Checking them changes nothing on disk.
class OutputPlaces {
public:
    // Both throw Error, naming the path, if it cannot be written. Paths are absolute and normal.
    void add_file(const std::string& path);
    void add_folder(const std::string& path);

    // Creates the folders that are missing. Throws Error.
    void create() const;

private:
    bool check_folder(const std::string& path);

    std::unordered_map<std::string, bool> exists_;  // by folder
};

std::string parent_of(std::string_view path);

}  // namespace grid::cli
