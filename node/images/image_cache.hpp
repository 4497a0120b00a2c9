#pragma once

#include <mutex>

#include "node/images/tools.hpp"

namespace grid::node {

// Unpacked images, a folder each. One that is in use has a shared flock, so it stays even for a job that has
// outlived the node. Any thread may call; only `hold` does not block.
class ImageCache {
public:
    explicit ImageCache(std::string folder);

    // For work on the same disk. It is emptied at each start.
    std::string scratch_folder() const { return folder_ + "/scratch"; }
    HeldImage hold(const std::string& id);
    // Takes the folder `root`, by way of `staging`, which must be new. Throws Error.
    HeldImage add(const std::string& id, const std::string& root, const std::string& staging);
    // Removes unused images, the longest unused first, until all take no more than that. Throws Error.
    void trim(std::uint64_t limit_bytes);

private:
    bool retire(const std::string& entry, const std::string& trash);

    std::string folder_;
    std::mutex mutex_;  // between opening an image and locking it
};

}  // namespace grid::node
