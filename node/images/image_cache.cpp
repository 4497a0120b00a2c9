#include "node/images/image_cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/file.hpp"
#include "node/launcher/folder.hpp"

namespace grid::node {
namespace {

namespace fs = std::filesystem;

// In an image's folder. The second holds its size, and its time is that of the last use.
constexpr const char *root_name = "/root", *size_name = "/bytes";

Fd lock(const std::string& root, int kind) {
    Fd folder{open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    return folder && flock(folder.get(), kind | LOCK_NB) == 0 ? std::move(folder) : Fd{};
}

}  // namespace

ImageCache::ImageCache(std::string folder) : folder_(std::move(folder)) {
    launcher::remove_folder(scratch_folder());
}

HeldImage ImageCache::hold(const std::string& id) {
    struct Held {
        std::string root;
        Fd lock;
    };
    const std::string entry = folder_ + '/' + id;
    const std::lock_guard guard(mutex_);
    const auto held = std::make_shared<Held>(Held{entry + root_name, lock(entry + root_name, LOCK_SH)});
    if (!held->lock) return nullptr;
    utimensat(AT_FDCWD, (entry + size_name).c_str(), nullptr, 0);
    return {held, &held->root};
}

HeldImage ImageCache::add(const std::string& id, const std::string& root, const std::string& staging) {
    fs::create_directory(staging);
    fs::permissions(root, fs::perms::owner_all, fs::perm_options::add);
    fs::rename(root, staging + root_name);
    const Fd size = open_file(staging + size_name, O_WRONLY | O_CREAT);
    write_all(size, std::to_string(launcher::folder_bytes(staging)), staging);
    // After a power cut, an image that is there must be whole.
    if (syncfs(size.get()) != 0) throw os_error("flush " + staging);
    const Fd until_held = lock(staging + root_name, LOCK_SH);
    const std::string entry = folder_ + '/' + id;
    launcher::remove_folder(entry);
    fs::rename(staging, entry);
    if (HeldImage held = hold(id)) return held;
    throw os_error("lock " + entry);
}

bool ImageCache::retire(const std::string& entry, const std::string& trash) {
    const std::lock_guard guard(mutex_);
    const Fd alone = lock(entry + root_name, LOCK_EX);
    return alone && rename(entry.c_str(), trash.c_str()) == 0;
}

void ImageCache::trim(std::uint64_t limit_bytes) {
    std::multimap<fs::file_time_type, std::pair<std::string, std::uint64_t>> by_use;
    std::uint64_t total = 0;
    std::error_code missing;
    for (const auto& found : fs::directory_iterator(folder_, missing)) {
        const std::string entry = found.path();
        std::uint64_t bytes = 0;
        if (!(std::ifstream(entry + size_name) >> bytes)) continue;
        by_use.insert({fs::last_write_time(entry + size_name, missing), {entry, bytes}});
        total += bytes;
    }
    for (auto next = by_use.begin(); next != by_use.end() && total > limit_bytes; ++next) {
        fs::create_directory(scratch_folder());
        const std::string trash = scratch_folder() + '/' + to_hex(random_bytes(8));
        if (!retire(next->second.first, trash)) continue;
        launcher::remove_folder(trash);
        total -= next->second.second;
    }
}

}  // namespace grid::node
