#include "node/daemon/disk_watch.hpp"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.hpp"
#include "base/text.hpp"

namespace grid::node {
namespace {

// Two write buffers as tables, and then some hours of the log of a node that has stepped aside.
constexpr std::uint64_t largest_ballast = 16 * mib;
constexpr fsfilcnt_t fewest_free_files = 32;
// A quota, or a filesystem without fallocate, refuses it though there seems to be room.
constexpr Millis ballast_retry_period = 1min;

}  // namespace

DiskWatch::DiskWatch(std::string state_folder)
    : folder_(std::move(state_folder)), ballast_path_(folder_ + "/ballast") {
    if (const Room room = measure(); room.free < room.ballast) release_ballast();
}

bool DiskWatch::check(const std::string& stall) {
    if (state_ == DiskState::stalled) return false;
    const Room room = measure();
    // Well above the reserve, or one job's files would turn the state back and forth.
    const std::uint64_t ample = room.reserve + room.reserve / 4;
    const DiskState before = state_;
    if (!stall.empty()) {
        state_ = DiskState::stalled;
        reason_ = fmt::format("its disk {}: {}",
                              room.free < room.reserve ? "is full" : "cannot be written to", stall);
        // Without one to release, the little room that is left has just proved too little.
        room_to_reopen_ = release_ballast() ? room.ballast / 2 : room.ballast;
    } else if (room.free < room.reserve && state_ == DiskState::sound) {
        state_ = DiskState::low;
        reason_ = fmt::format("its disk is nearly full: {} needs {} free", folder_, format_size(ample));
    } else if (room.free >= ample) {
        state_ = DiskState::sound;
        reason_.clear();
        if (room.free >= ample + room.ballast) make_ballast(room.ballast);
    }
    return state_ != before;
}

bool DiskWatch::release_ballast() const { return unlink(ballast_path_.c_str()) == 0; }

DiskWatch::Room DiskWatch::measure() const {
    struct statvfs disk {};
    if (statvfs(folder_.c_str(), &disk) != 0) return {};
    const std::uint64_t capacity = disk.f_blocks * disk.f_frsize;
    const bool out_of_files = disk.f_files != 0 && disk.f_favail < fewest_free_files;
    return {.free = out_of_files ? 0 : disk.f_bavail * disk.f_frsize,
            .reserve = store::disk_reserve(capacity),
            .ballast = std::min(capacity / 8, largest_ballast)};
}

void DiskWatch::make_ballast(std::uint64_t bytes) {
    if (steady_now() < next_ballast_ || access(ballast_path_.c_str(), F_OK) == 0) return;
    const Fd file{open(ballast_path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    if (file && fallocate(file.get(), 0, 0, static_cast<off_t>(bytes)) == 0) return;
    release_ballast();
    next_ballast_ = steady_now() + ballast_retry_period;
}

}  // namespace grid::node
