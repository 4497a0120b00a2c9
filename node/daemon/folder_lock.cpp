#include "node/daemon/folder_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "node/api/folder.hpp"

namespace grid::node {
namespace {

constexpr flock whole_file{.l_type = F_WRLCK, .l_whence = SEEK_SET};

bool is_unlinked(const Fd& file) {
    struct stat status {};
    return fstat(file.get(), &status) == 0 && status.st_nlink == 0;
}

}  // namespace

FolderLock::FolderLock(const std::string& folder, int inherited_fd)
    : path_(folder + '/' + api::pid_file), file_(inherited_fd) {
    if (file_) return;
    std::error_code ignored;  // mkdir reports it
    std::filesystem::create_directories(std::filesystem::path(folder).parent_path(), ignored);
    // Root's node serves everyone who can reach its socket.
    if (mkdir(folder.c_str(), geteuid() == 0 ? 0755 : 0700) != 0 && errno != EEXIST) {
        throw os_error("make " + folder, "use sudo, or set GRID_DIR to a folder of your own");
    }
    if (struct stat state{}; stat((folder + "/state").c_str(), &state) == 0 && state.st_uid != geteuid()) {
        throw Error{fmt::format("the node in {} belongs to uid {}", folder, state.st_uid),
                    "start it as that user, or set GRID_DIR to a folder of your own", "denied"};
    }
    // A node that is just stopping may remove the file between the open and the lock.
    do {
        file_ = Fd{open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644)};
        if (!file_) throw os_error("open " + path_, "use sudo, or set GRID_DIR to a folder of your own");
        if (fcntl(file_.get(), F_SETLK, &whole_file) != 0) {
            throw Error{
                fmt::format("a node is already running in {} (process {})", folder,
                            holder(folder).value_or(0)),
                "stop it first with `grid down`, or set GRID_DIR to another folder for a second node"};
        }
    } while (is_unlinked(file_));
    const std::string state = folder + "/state";
    if (mkdir(state.c_str(), 0700) != 0 && errno != EEXIST) throw os_error("make " + state);
}

void FolderLock::write_pid() const {
    const std::string line = fmt::format("{}\n", getpid());
    std::ignore =
        ftruncate(file_.get(), std::max<ssize_t>(pwrite(file_.get(), line.data(), line.size(), 0), 0));
}

FolderLock::~FolderLock() {
    if (!is_unlinked(file_)) unlink(path_.c_str());  // or it is a successor's
}

std::optional<pid_t> FolderLock::holder(const std::string& folder) {
    const Fd file{open((folder + '/' + api::pid_file).c_str(), O_RDONLY | O_CLOEXEC)};
    flock lock = whole_file;
    if (!file || fcntl(file.get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
    return lock.l_pid;
}

}  // namespace grid::node
