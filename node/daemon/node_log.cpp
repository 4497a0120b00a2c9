#include "node/daemon/node_log.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.hpp"

namespace grid::node {
namespace {

constexpr std::size_t max_recent_lines = 1000;
// Claimed beyond the file's end, so that it can still tell of a full disk.
constexpr off_t room_ahead = 64 * kib;

}  // namespace

NodeLog::NodeLog(std::string path, Stderr use, std::uint64_t limit)
    : path_(std::move(path)), stderr_(use), limit_(limit) {
    open();
}

void NodeLog::write(const std::string& line) {
    const std::scoped_lock lock(mutex_);
    const bool counted = recent_.size() < max_recent_lines || recent_.contains(line);
    if (!counted || ++recent_[line] <= max_repeats) append(line);
}

void NodeLog::sum_up_repeats() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [line, count] : std::exchange(recent_, {})) {
        if (count > max_repeats) append(fmt::format("{} more times: {}", count - max_repeats, line));
    }
}

void NodeLog::open() {
    file_ = Fd{::open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644)};
    if (file_ && stderr_ == Stderr::captured) dup2(file_.get(), STDERR_FILENO);
}

void NodeLog::append(const std::string& line) {
    const Millis time = wall_now();
    const std::string text =
        fmt::format("{:%F %T}.{:03} {}\n", fmt::localtime(time / 1s), time.count() % 1000, printable(line));
    struct stat status {};
    const bool gone = fstat(file_.get(), &status) != 0 || status.st_nlink == 0;
    const bool full = !gone && static_cast<std::uint64_t>(status.st_size) + text.size() > limit_;
    if (full) {
        std::rename((path_ + ".1").c_str(), (path_ + ".2").c_str());
        std::rename(path_.c_str(), (path_ + ".1").c_str());
    }
    if (gone || full) {
        open();
        status.st_size = 0;
    }
    std::ignore = ::write(file_.get(), text.data(), text.size());
    fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, status.st_size, room_ahead);
    if (stderr_ == Stderr::echoed) std::ignore = ::write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace grid::node
