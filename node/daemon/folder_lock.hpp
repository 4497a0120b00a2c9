#pragma once

#include <optional>

#include "base/file.hpp"

namespace grid::node {

// One node to a folder: it holds a lock on node.pid, which the kernel drops however the node ends.
class FolderLock {
public:
    // Makes the folder and its state/ if need be. Throws Error if another node has it.
    explicit FolderLock(const std::string& folder, int inherited_fd = -1);
    ~FolderLock();

    // Only for people and scripts, so it does not matter if a full disk refuses it.
    void write_pid() const;
    // The lock outlasts an exec if this stays open.
    int fd() const { return file_.get(); }

    // Of the node that holds it. Not for that node to call: closing the file would drop its lock.
    static std::optional<pid_t> holder(const std::string& folder);

private:
    std::string path_;
    Fd file_;
};

}  // namespace grid::node
