#include "cli/output_places.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::cli {
namespace {

constexpr const char* permission_cure = "change its permissions, or send the results elsewhere";

}  // namespace

std::string parent_of(std::string_view path) {
    return std::string(path.substr(0, std::max<std::size_t>(1, path.rfind('/'))));
}

void OutputPlaces::add_file(const std::string& path) {
    if (!check_folder(parent_of(path))) return;
    struct stat found {};
    if (stat(path.c_str(), &found) != 0) {
        if (errno == ENOENT) return;
        throw os_error("write results to " + path, "choose another name");
    }
    if (S_ISDIR(found.st_mode)) {
        throw Error(fmt::format("cannot write results to {}: it is a folder", path), "name a file inside it");
    }
    if (access(path.c_str(), W_OK) != 0) throw os_error("write results to " + path, permission_cure);
}

void OutputPlaces::add_folder(const std::string& path) { check_folder(path); }

// Whether it exists. If it does not, its nearest ancestor must allow creating it.
bool OutputPlaces::check_folder(const std::string& path) {
    if (const auto known = exists_.find(path); known != exists_.end()) return known->second;
    struct stat found {};
    const bool exists = stat(path.c_str(), &found) == 0;
    if (!exists) {
        if (errno != ENOENT && errno != ENOTDIR) throw os_error("write results in " + path, permission_cure);
        check_folder(parent_of(path));
    } else if (!S_ISDIR(found.st_mode)) {
        throw Error(fmt::format("cannot write results in {}: it is a file, not a folder", path),
                    "rename that file, or send the results elsewhere");
    } else if (access(path.c_str(), W_OK | X_OK) != 0) {
        throw os_error("write results in " + path, permission_cure);
    }
    exists_.emplace(path, exists);
    return exists;
}

void OutputPlaces::create() const {
    for (const auto& [path, exists] : exists_) {
        std::error_code failure;
        if (!exists) std::filesystem::create_directories(path, failure);
        if (failure) {
            throw Error(fmt::format("cannot create the folder {}: {}", path, failure.message()),
                        "create it yourself, or send the results elsewhere", "system");
        }
    }
}

}  // namespace grid::cli
