#pragma once

#include "node/daemon/daemon.hpp"
#include "node/daemon/disk_watch.hpp"
#include "node/daemon/folder_lock.hpp"
#include "node/daemon/node_log.hpp"

namespace grid::node {

// A process's hold on a node's folder, and the ways in which it starts afresh without letting go.
class Premises {
public:
    // Throws Error. A folder of a newer format is left as it was.
    explicit Premises(const DaemonOptions& options);

    // In the order in which they must be made.
    const std::uint32_t format;
    std::optional<FolderLock> lock;
    DiskWatch disk;
    NodeLog log;

    // `grid up` has had its answer.
    void reported() { next_.report_fd = -1; }
    // To wait before reopen(). It grows while the failures keep coming.
    Millis pause() const;

    // Each of these restarts the node, or throws Error. Only the first changes the program.
    [[noreturn]] void upgrade();
    [[noreturn]] void reopen();
    [[noreturn]] void salvage(const std::string& damage);

private:
    int recent_failures() const;
    [[noreturn]] void restart(const std::string& binary, int failures);

    std::string folder_;
    Handover next_;
    Millis started_at_ = steady_now();
};

}  // namespace grid::node
