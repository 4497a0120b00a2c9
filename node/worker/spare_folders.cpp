#include "node/worker/spare_folders.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/file.hpp"
#include "node/launcher/folder.hpp"

namespace grid::node {
namespace {

constexpr std::size_t max_spare_folders = 64;
// On ext4 a folder that has held many files stays large and slow.
constexpr off_t largest_spare_folder = 4096;

// What a job may change about a folder of its own, besides its content and its times.
struct Traits {
    mode_t mode;
    ssize_t attribute_names;
    int flags = 0;
    bool operator==(const Traits&) const = default;
};

Traits traits_of(const Fd& folder, struct stat& status) {
    if (fstat(folder.get(), &status) != 0) throw os_error("look at a job's folder");
    Traits traits{status.st_mode, flistxattr(folder.get(), nullptr, 0)};
    ioctl(folder.get(), FS_IOC_GETFLAGS, &traits.flags);
    return traits;
}

// False unless it is then as good as new. `owner` is that of the job's own folders.
bool empty_out(const std::string& folder, struct stat& owner) {
    const launcher::AttemptPaths paths(folder);
    if (access(paths.process.c_str(), F_OK) == 0) return false;
    const Traits fresh = traits_of(open_file(folder, O_RDONLY | O_DIRECTORY), owner);
    for (const std::string* path : {&paths.job, &paths.home, &paths.tmp}) {
        const Fd opened{open(path->c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
        const gid_t group = owner.st_gid;
        if (!opened || traits_of(opened, owner) != fresh || owner.st_size > largest_spare_folder ||
            (path != &paths.job && owner.st_gid != group))
            return false;
        for (const auto& entry : std::filesystem::directory_iterator(*path))
            launcher::remove_folder(entry.path());
        if (futimens(opened.get(), nullptr) != 0) return false;
    }
    return truncate(paths.stdout_file.c_str(), 0) == 0 && truncate(paths.stderr_file.c_str(), 0) == 0;
}

}  // namespace

SpareFolders::SpareFolders(std::string place) : place_(std::move(place)) {
    launcher::remove_folder(place_);
    mkdir(place_.c_str(), 0700);  // without it, none is kept
}

void SpareFolders::prepare(const std::string& folder, uid_t uid, gid_t gid) {
    std::string spare;
    {
        const std::scoped_lock lock(mutex_);
        const auto found = std::ranges::find_if(
            spares_, [&](const Spare& each) { return each.uid == uid && each.gid == gid; });
        if (found != spares_.end()) {
            spare = std::move(found->path);
            spares_.erase(found);
        }
    }
    if (!spare.empty() && renameat2(AT_FDCWD, spare.c_str(), AT_FDCWD, folder.c_str(), RENAME_NOREPLACE) == 0)
        return;
    if (!spare.empty()) launcher::remove_folder(spare);
    launcher::prepare_folder(folder, uid, gid);
}

std::string SpareFolders::withdraw(const std::string& folder) {
    std::string path = place_ + '/';
    {
        const std::scoped_lock lock(mutex_);
        path += std::to_string(++serial_);
    }
    return rename(folder.c_str(), path.c_str()) == 0 ? path : "";
}

void SpareFolders::keep(const std::string& withdrawn) {
    struct stat owner {};
    std::string unwanted = withdrawn;
    if (empty_out(withdrawn, owner)) {
        const std::scoped_lock lock(mutex_);
        spares_.push_back({withdrawn, owner.st_uid, owner.st_gid});
        if (spares_.size() <= max_spare_folders) return;
        unwanted = std::move(spares_.front().path);
        spares_.pop_front();
    }
    launcher::remove_folder(unwanted);
}

}  // namespace grid::node
