#include "node/launcher/meters.hpp"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/text.hpp"
#include "node/launcher/folder.hpp"

namespace grid::launcher {
namespace {

using std::chrono::microseconds;

// The charge that fails may be of several pages.
constexpr std::uint64_t near_the_limit = 1 * mib;
// A large process takes a while to die.
constexpr Millis dying_time = 5s;
constexpr std::size_t max_walk_depth = 256;
constexpr std::size_t max_seen_files = 20'000;  // their memory is the job's

// Empty if it has gone.
std::string text_of(const Fd& file) {
    char buffer[8 * kib];
    const ssize_t got = pread(file.get(), buffer, sizeof buffer, 0);
    return {buffer, static_cast<std::size_t>(std::max<ssize_t>(got, 0))};
}

std::string text_of(const std::string& path) { return text_of(Fd{open(path.c_str(), O_RDONLY | O_CLOEXEC)}); }

microseconds from_ticks(std::uint64_t ticks) { return microseconds(1s) * ticks / sysconf(_SC_CLK_TCK); }

std::uint64_t take_rings(const Fd& alarm) {
    eventfd_t rings = 0;
    return eventfd_read(alarm.get(), &rings) == 0 ? rings : 0;
}

std::string events_file(const Cgroup& cgroup) {
    return cgroup.path.memory + (cgroup.path.v2 ? "/memory.events" : "/memory.oom_control");
}

// The kernel's own peak counts page cache, and Linux 5.15 has none under v2. So the peak is sampled.
class CgroupMeter final : public Meter {
public:
    explicit CgroupMeter(const Cgroup& cgroup)
        : cgroup_(cgroup),
          v2_(cgroup.path.v2),
          events_(open_file(events_file(cgroup), O_RDONLY)),
          memory_(open_file(cgroup.path.memory + "/memory.stat", O_RDONLY)),
          cpu_(open_file(cgroup.path.cpuacct + (v2_ ? "/cpu.stat" : "/cpuacct.stat"), O_RDONLY)),
          before_(read_times()) {
        // The cgroup may have had other jobs.
        if (v2_) {
            text_of(events_);
            return;
        }
        take_rings(cgroup.outer_alarm);
        take_rings(cgroup.alarm);
    }

    Reading read() override {
        Reading reading = read_times();
        reading.user_time -= before_.user_time;
        reading.system_time -= before_.system_time;
        const std::string memory = text_of(memory_);
        reading.memory_bytes = number_after(v2_ ? "anon " : "rss ", memory) + number_after("shmem ", memory) +
                               number_after("swap ", memory);
        return reading;
    }

    // In this order, the reverse of the kernel's: it rings the outer alarm, then the job's, and then kills.
    Shortage shortage(bool /*killed*/) override {
        const std::string events = text_of(events_);
        if (!v2_) {
            rings_ += take_rings(cgroup_.alarm);
            outer_rings_ += take_rings(cgroup_.outer_alarm);
        }
        if (v2_ ? number_after("oom ", events) > 0 : rings_ > outer_rings_) return Shortage::job;
        return number_after("oom_kill ", events) > 0 ? Shortage::machine : Shortage::none;
    }

    pollfd alarm() const override {
        return v2_ ? pollfd{.fd = events_.get(), .events = POLLPRI}
                   : pollfd{.fd = cgroup_.alarm.get(), .events = POLLIN};
    }

private:
    Reading read_times() const {
        const std::string times = text_of(cpu_);
        if (!v2_)
            return {from_ticks(number_after("user ", times)), from_ticks(number_after("system ", times))};
        return {microseconds(number_after("user_usec ", times)),
                microseconds(number_after("system_usec ", times))};
    }

    const Cgroup& cgroup_;
    bool v2_;
    Fd events_, memory_, cpu_;
    Reading before_;
    std::uint64_t rings_ = 0, outer_rings_ = 0;
};

class ProcessMeter final : public Meter {
public:
    Reading read() override {
        count_kills();
        const std::vector<pid_t> pids = list_processes();
        Reading reading;
        std::uint64_t shared_kb = 0;
        for (const pid_t pid : pids) {
            const std::string folder = fmt::format("/proc/{}/", pid);
            add_times(text_of(folder + "stat"), reading);
            if (pid == 1) continue;
            const std::string status = text_of(folder + "status");
            reading.processes += number_after("Threads:", status);
            // Between vfork and exec it has its parent's memory.
            if (syscall(SYS_kcmp, pid, number_after("PPid:", status), KCMP_VM, 0, 0) == 0) continue;
            // Forked processes share pages. Dividing those among them is slow, and not always allowed.
            const std::string shares = pids.size() > 2 ? text_of(folder + "smaps_rollup") : "";
            const auto kb = [&](const char* whole, const char* share) {
                return shares.empty() ? number_after(whole, status) : number_after(share, shares);
            };
            reading.memory_bytes += (kb("RssAnon:", "Pss_Anon:") + kb("VmSwap:", "SwapPss:")) * kib;
            shared_kb += kb("RssShmem:", "Pss_Shmem:");
        }
        struct statvfs files {};
        statvfs(inside::shared_memory, &files);
        reading.memory_bytes += std::max(shared_kb * kib, (files.f_blocks - files.f_bfree) * files.f_frsize);
        return reading;
    }

    // Without a cgroup, the kernel says only that it has killed some process of this machine.
    Shortage shortage(bool killed) override {
        if (!killed) return Shortage::none;
        count_kills();
        return steady_now() < suspect_until_ ? Shortage::machine : Shortage::none;
    }

private:
    static std::vector<pid_t> list_processes() {
        std::vector<pid_t> pids;
        DIR* listing = opendir("/proc");
        if (listing == nullptr) throw os_error("list the job's processes");
        while (const dirent* entry = readdir(listing)) {
            if (const std::uint64_t pid = number_after("", entry->d_name))
                pids.push_back(static_cast<pid_t>(pid));
        }
        closedir(listing);
        return pids;
    }

    // Its own, and those of the children that it has reaped.
    static void add_times(const std::string& stat, Reading& reading) {
        const auto fields = split_list(std::string_view(stat).substr(stat.rfind(')') + 1), " ");
        constexpr std::size_t user = 11, system = 12, to_children = 2;
        if (fields.size() <= system + to_children) return;
        const auto time = [&](std::size_t own) {
            return from_ticks(number_after("", fields[own]) + number_after("", fields[own + to_children]));
        };
        reading.user_time += time(user);
        reading.system_time += time(system);
    }

    void count_kills() {
        const std::uint64_t kills = number_after("oom_kill ", text_of("/proc/vmstat"));
        if (kills_ && kills > *kills_) suspect_until_ = steady_now() + dying_time;
        kills_ = kills;
    }

    std::optional<std::uint64_t> kills_;
    Millis suspect_until_{};
};

}  // namespace

std::unique_ptr<Meter> cgroup_meter(const Cgroup& cgroup) { return std::make_unique<CgroupMeter>(cgroup); }

std::unique_ptr<Meter> process_meter() { return std::make_unique<ProcessMeter>(); }

Shortage shortage_in(const Cgroup& cgroup) {
    const std::string events = text_of(events_file(cgroup));
    if (number_after("oom_kill ", events) == 0) return Shortage::none;
    if (cgroup.path.v2) return number_after("oom ", events) > 0 ? Shortage::job : Shortage::machine;
    // The init may have taken the count of rings with it.
    const char* peak = cgroup.counts_swap ? "/memory.memsw.max_usage_in_bytes" : "/memory.max_usage_in_bytes";
    const bool met_limit =
        number_after("", text_of(cgroup.path.memory + peak)) + near_the_limit >= cgroup.limits.memory_bytes;
    return met_limit && take_rings(cgroup.outer_alarm) == 0 ? Shortage::job : Shortage::machine;
}

FolderWalk::FolderWalk(const std::string& folder) {
    const AttemptPaths paths(folder);
    for (const std::string* root : {&paths.job, &paths.home, &paths.tmp})
        roots_.push_back(open_file(*root, O_PATH | O_DIRECTORY));
}

void FolderWalk::restart() {
    open_.clear();
    seen_.clear();
    bytes_ = 0;
    for (const Fd& root : roots_) descend(root.get(), ".");
}

bool FolderWalk::advance(Millis deadline) {
    while (!open_.empty() && steady_now() <= deadline) {
        DIR* listing = open_.back().get();
        const dirent* entry = readdir(listing);
        entry != nullptr ? count(dirfd(listing), entry->d_name) : open_.pop_back();
    }
    return open_.empty();
}

void FolderWalk::descend(int parent, const char* name) {
    if (open_.size() == max_walk_depth) return;
    const int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) return;
    DIR* listing = fdopendir(fd);
    listing != nullptr ? void(open_.emplace_back(listing)) : void(close(fd));
}

void FolderWalk::count(int parent, const char* name) {
    const std::string_view text = name;
    struct stat status {};
    if (text == "." || text == ".." || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return;
    std::uint64_t bytes = static_cast<std::uint64_t>(status.st_blocks) * S_BLKSIZE;
    if (S_ISDIR(status.st_mode)) {
        descend(parent, name);
    } else if (seen_.contains(status.st_ino)) {
        return;
    } else if (seen_.size() == max_seen_files) {
        bytes /= std::max<std::uint64_t>(status.st_nlink, 1);
    } else if (status.st_nlink > 1 || bytes >= mib) {
        seen_.insert(status.st_ino);
    }
    bytes_ += bytes;
}

}  // namespace grid::launcher
