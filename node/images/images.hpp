#pragma once

#include "node/api/messages.hpp"
#include "node/images/requests.hpp"
#include "node/images/tools.hpp"
#include "node/transfer/keeper.hpp"

namespace grid::node {

// An image whose blobs are all in this node's cache.
struct ReadyImage {
    ImageOutline outline;
    ImageFiles files;
    std::string warning;
};

// Gets images for the users of this node: from peers as far as they have them, and else from the registry.
// images.cpp decides where from; pulling.cpp pulls.
class Images {
public:
    Images(Context& context, BlobCache& cache, Transfer& transfer, Keeper& keeper)
        : context_(context), cache_(cache), transfer_(transfer), keeper_(keeper) {}

    // What the name stands for now.
    void resolve(const job::ImageName& name, const std::string& owner, const api::Credentials& credentials,
                 const Then<ReadyImage>& then);
    // For the submit with that key, which is about to come, and then need not ask the registry again.
    void set_aside(const std::string& owner, const std::string& key, const job::ImageName& name,
                   ReadyImage image);
    std::optional<ReadyImage> take(const std::string& owner, const std::string& key,
                                   const job::ImageName& name);
    // From the file or folder `path` among some that were uploaded.
    void convert(const store::NewFiles& uploaded, const std::string& path, const Then<ReadyImage>& then);
    // Makes it known to the pool, with two copies. `entry` gives its name, owner and origin.
    void publish(store::Image entry, const ReadyImage& image, const Then<Done>& then);

private:
    struct Pull {
        RegistryAccess access;
        ImageOutline outline;
        ClaimPull claim;
        Then<ReadyImage> then;
        ImageFiles present;
        bool over = false;
    };
    using PullPtr = std::shared_ptr<Pull>;

    RegistryAccess access_to(const job::ImageName& name, const api::Credentials& credentials) const;
    void consult(const RegistryAccess& access, const std::string& owner,
                 const std::optional<store::Image>& known, const Then<ReadyImage>& then);
    void use(const store::Image& known, const Then<ReadyImage>& then);
    void copy(store::PinId pin, const store::FileSet& files, const Then<Done>& then);
    ReadyImage adopt(NewImage made, const store::Blobs& given);

    // In pulling.cpp.
    void pull(const RegistryAccess& access, const std::string& owner, const ImageOutline& outline,
              const Then<ReadyImage>& then);
    void claim(const PullPtr& pull);
    void keep_claim(const PullPtr& pull);
    void gather(const PullPtr& pull, std::vector<store::Image> sources);
    void take_from(const PullPtr& pull, const store::Image& source, const Then<Done>& then);
    void pull_rest(const PullPtr& pull);
    void finish(const PullPtr& pull, ReadyImage image);

    Context& context_;
    BlobCache& cache_;
    Transfer& transfer_;
    Keeper& keeper_;
    std::map<std::array<std::string, 3>, ReadyImage> set_aside_;
};

}  // namespace grid::node
