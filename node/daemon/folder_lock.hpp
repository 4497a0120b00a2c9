#pragma once

#include <optional>

#include "base/file.hpp"

namespace grid::node {

// One node to a folder: it holds a lock on node.pid, which the kernel drops however the node ends.
class FolderLock {
public:
    // Makes the folder if need be. Throws Error if another node has it.
    explicit FolderLock(const std::string& folder);
    ~FolderLock();

    // Of the node that holds it. Not for that node to call: closing the file would drop its lock.
    static std::optional<pid_t> holder(const std::string& folder);

private:
    std::string path_;
    Fd file_;
};

}  // namespace grid::node
