#pragma once

// What a job's init measures its job with.

#include <dirent.h>
#include <poll.h>

#include <memory>
#include <set>

#include "node/launcher/cgroups.hpp"

namespace grid::launcher {

struct Reading {
    std::chrono::microseconds user_time{}, system_time{};  // with the init's own
    std::uint64_t memory_bytes = 0;                        // without page cache
    std::uint64_t processes = 0;                           // 0 where the kernel limits them
};

// Whose memory ran out.
enum class Shortage : std::uint8_t { none, job, machine };

class Meter {
public:
    virtual ~Meter() = default;
    virtual Reading read() = 0;
    // `killed` says that the job seems to have ended by SIGKILL.
    virtual Shortage shortage(bool killed) = 0;
    // Fires when `shortage` may have news.
    virtual pollfd alarm() const { return {.fd = -1}; }
};

// Made outside the sandbox, by a process in the cgroup. Throws Error.
std::unique_ptr<Meter> cgroup_meter(const Cgroup& cgroup);
// Reads the sandbox's /proc.
std::unique_ptr<Meter> process_meter();
// For a cgroup whose init has died.
Shortage shortage_in(const Cgroup& cgroup);

// Adds up the blocks in an attempt's job, home and tmp folders, a little at a time. It follows no link, and
// passes over what the caller may not read.
class FolderWalk {
public:
    // Made outside the sandbox, so that it does not see mounted inputs. Throws Error.
    explicit FolderWalk(const std::string& folder);

    void restart();
    // True once all has been counted.
    bool advance(Millis deadline);
    std::uint64_t bytes() const { return bytes_; }

private:
    struct Close {
        void operator()(DIR* listing) const { closedir(listing); }
    };
    void descend(int parent, const char* name);
    void count(int parent, const char* name);

    std::vector<Fd> roots_;
    std::vector<std::unique_ptr<DIR, Close>> open_;
    std::set<ino_t> seen_;  // files with several names, and large ones, which may be moved during the walk
    std::uint64_t bytes_ = 0;
};

}  // namespace grid::launcher
