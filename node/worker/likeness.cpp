#include "node/worker/likeness.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>

#include "base/file.hpp"
#include "node/launcher/folder.hpp"

namespace grid::node {
namespace {

// Nothing if the way there leads through a link or out of the root: another machine chose the path.
Fd open_parent(const Fd& root, const std::filesystem::path& path) {
    if (!store::stays_inside(path.string())) return {};
    open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    const std::filesystem::path parent = "." / path.parent_path();
    return Fd{static_cast<int>(syscall(SYS_openat2, root.get(), parent.c_str(), &how, sizeof how))};
}

}  // namespace

void Likeness::note_time(const std::string& root, const std::string& path) {
    if (struct stat status{}; lstat((root + '/' + path).c_str(), &status) == 0)
        modified[path] = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void Likeness::note_gone(const std::string& root, const store::Manifest& inputs) {
    for (const store::File& input : inputs.files) {
        struct stat status {};
        const bool is_absent = lstat((root + '/' + input.path).c_str(), &status) != 0 && errno == ENOENT;
        if (is_absent || links.contains(input.path)) gone.push_back(input.path);
    }
}

void Likeness::remove_gone(const std::string& root, const store::Manifest& inputs) const {
    for (const std::string& path : gone) {
        if (inputs.find(path) != nullptr) launcher::remove_folder(std::filesystem::path(root) / path);
    }
}

void Likeness::apply(const std::string& root, uid_t uid, gid_t gid) const {
    const Fd top = open_file(root, O_PATH | O_DIRECTORY);
    for (const auto& [path, target] : links) {
        const Fd parent = open_parent(top, path);
        const std::string name = std::filesystem::path(path).filename();
        if (parent &&
            (symlinkat(target.c_str(), parent.get(), name.c_str()) != 0 ||
             fchownat(parent.get(), name.c_str(), uid, gid, AT_SYMLINK_NOFOLLOW) != 0) &&
            (errno == ENOSPC || errno == EDQUOT))
            throw os_error("make the link " + path);
    }
    for (const auto& [path, time] : modified) {
        const std::array<timespec, 2> times{{{time.first, time.second}, {time.first, time.second}}};
        if (const Fd parent = open_parent(top, path))
            utimensat(parent.get(), std::filesystem::path(path).filename().c_str(), times.data(),
                      AT_SYMLINK_NOFOLLOW);
    }
}

}  // namespace grid::node
