#pragma once

#include "node/images/tools.hpp"
#include "node/transfer/transfer.hpp"

namespace grid::node {

// Has a batch's image unpacked on this machine, once for all the jobs that wait for it.
class Unpacker {
public:
    struct Source {
        std::string id;
        ManifestPtr inputs;
        std::string folder;  // among them
        std::vector<NodeId> holders;
    };

    Unpacker(Context& context, Transfer& transfer) : context_(context), transfer_(transfer) {}

    // Fails as Transfer::fetch does, or because the image is unfit.
    void obtain(const Source& source, Then<HeldImage> then);

private:
    void fetch_and_unpack(const Source& source, bool again);
    void conclude(const std::string& id, const Result<HeldImage>& result);

    Context& context_;
    Transfer& transfer_;
    std::map<std::string, std::vector<Then<HeldImage>>> waiting_;
};

}  // namespace grid::node
