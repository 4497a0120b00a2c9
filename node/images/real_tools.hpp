#pragma once

#include <atomic>

#include "node/images/image_cache.hpp"

namespace grid::node {

class Workshop;

// skopeo and umoci, and the cache in `node_folder`.
class RealImageTools final : public ImageTools {
public:
    RealImageTools(const std::string& node_folder, store::DiskBlobFiles& blobs)
        : node_folder_(node_folder), blobs_(blobs), cache_(node_folder + "/state/images") {}

    void set_cache_limit(std::uint64_t bytes) { limit_bytes_ = bytes; }
    // Blocks. On a disk that is nearly full, no unused image stays.
    void trim();

    ImageOutline inspect(const RegistryAccess& access, const std::string& known) override;
    NewImage pull(const RegistryAccess& access, const ImageFiles& present) override;
    NewImage convert(const ImageFiles& archive, const std::string& shown_as) override;
    HeldImage hold(const std::string& id) override { return cache_.hold(id); }
    HeldImage unpack(const std::string& id, const ImageFiles& image) override;

private:
    NewImage collect(const Workshop& workshop, const store::Manifest& present);

    std::string node_folder_;
    store::DiskBlobFiles& blobs_;
    ImageCache cache_;
    std::atomic<std::uint64_t> limit_bytes_ = UINT64_MAX;
};

}  // namespace grid::node
