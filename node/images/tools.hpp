#pragma once

#include "node/images/layout.hpp"

namespace grid::node {

// The code of a registry that cannot be reached, or is out of order.
inline constexpr const char* registry_down = "registry";

struct RegistryAccess {
    job::ImageName name;
    std::string credentials;
    bool insecure = false;             // by the pool's setting
    std::vector<std::string> members;  // the names and addresses of the pool's machines
};

struct ImageFiles {
    store::Manifest manifest;
    store::Blobs blobs;
};

// Its digest, and those of its layers.
struct ImageOutline {
    std::string digest;
    std::vector<std::string> layers;
};

struct NewImage {
    ImageOutline outline;
    store::Manifest manifest;
    std::vector<store::NewBlob> blobs;  // apart from those that were given
};

// An unpacked image's folder, which stays for as long as this does.
using HeldImage = std::shared_ptr<const std::string>;

// This machine's means to get images and unpack them. All but `hold` block, and throw Error.
class ImageTools {
public:
    virtual ~ImageTools() = default;

    // The layers may be left out if the digest is the `known` one.
    virtual ImageOutline inspect(const RegistryAccess& access, const std::string& known) = 0;
    // Takes from the registry only the layers that are not `present`.
    virtual NewImage pull(const RegistryAccess& access, const ImageFiles& present) = 0;
    // From the file or folder named "archive".
    virtual NewImage convert(const ImageFiles& archive, const std::string& shown_as) = 0;

    // Null unless it is unpacked.
    virtual HeldImage hold(const std::string& id) = 0;
    virtual HeldImage unpack(const std::string& id, const ImageFiles& image) = 0;
};

}  // namespace grid::node
