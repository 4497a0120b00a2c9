#include "base/flush.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "base/error.hpp"
#include "base/file.hpp"

namespace grid {
namespace {

// syncfs also waits for what others wrote, so it only pays for a larger group.
constexpr std::size_t most_flushed_singly = 8;

}  // namespace

void flush_together(const std::vector<std::string>& paths) {
    std::set<dev_t> flushed;
    for (const std::string& path : paths) {
        struct stat status {};
        if (stat(path.c_str(), &status) != 0) throw os_error("flush " + path);
        if (flushed.contains(status.st_dev)) continue;
        const Fd file = open_file(path, O_RDONLY | O_NONBLOCK);
        const bool singly = paths.size() <= most_flushed_singly;
        if ((singly ? fsync(file.get()) : syncfs(file.get())) != 0) throw os_error("flush " + path);
        if (!singly) flushed.insert(status.st_dev);
    }
}

}  // namespace grid
