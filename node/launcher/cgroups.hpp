#pragma once

#include <deque>
#include <set>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "node/launcher/launch.hpp"

namespace grid::launcher {

// A cgroup's folder for each controller. Under v2 they are all the same.
struct CgroupPath {
    bool v2 = false;
    std::string memory, pids, cpu, cpuacct;

    std::set<std::string> folders() const { return {memory, pids, cpu, cpuacct}; }
    CgroupPath operator/(const std::string& name) const;
};

// That of one job, and its init.
struct Cgroup {
    CgroupPath path;
    bool counts_swap = false;
    // v1: these count the times that it, or one above it, has run out of memory; and only one above it.
    Fd alarm, outer_alarm;
    Limits limits;  // as last written

    // For a process with one thread. Throws Error.
    void join() const;
};

// The launcher's cgroups, in a folder of its own beneath the cgroup that it was started in.
class Cgroups {
public:
    // Under v2, this first moves the processes of that cgroup into a leaf. Throws Error, with the reason, if
    // there is none to use. If `given` is a v2 cgroup, this process moves there first.
    explicit Cgroups(const std::string& given = "");
    Cgroups(const Cgroups&) = delete;
    ~Cgroups();

    const char* method() const { return own_.v2 ? "cgroup2" : "cgroup1"; }
    // Throws Error.
    Cgroup lend(const Limits& limits);
    // Once its init has been reaped.
    void take_back(Cgroup cgroup, Millis now);
    // Removes what was still in use at the last try, a spare that is no longer needed, and the folders of
    // launchers that have died.
    void tidy(Millis now);

private:
    struct Spare {
        Cgroup cgroup;
        Millis since{};
    };

    void make_own_folder();
    Cgroup make();
    void discard(const CgroupPath& path);
    void sweep();

    CgroupPath base_, own_;
    std::vector<Fd> locks_;  // on `own_`, to show that it has a launcher
    bool weighs_ = true;
    std::uint64_t made_ = 0;
    std::deque<Spare> spares_;  // lent from the back, so those that only a peak needed grow old in front
    std::vector<std::string> busy_;
    bool swept_ = false;
};

// The number after `key` in a file of /proc or /sys with one on each line, or 0.
std::uint64_t number_after(std::string_view key, std::string_view text);

}  // namespace grid::launcher
