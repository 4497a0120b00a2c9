#pragma once

// What nodes ask the coordinator about images.

#include "store/queue/images.hpp"

namespace grid::node {

// The owner's own import of that name, or else an administrator's, or else the last that was pulled.
struct FindImage {
    static constexpr std::string_view kind = "image";
    std::string name, owner;
    GRID_FIELDS(name, owner)
    using Reply = std::optional<store::Image>;
};

// Without their layers, and with only the holders of their files.
struct ListImages {
    static constexpr std::string_view kind = "images";
    store::Caller caller;
    GRID_FIELDS(caller)
    using Reply = std::vector<store::Image>;
};

// Asks to be the only one that pulls those of these digests that no peer has, or to stay so. With none, it
// gives up the claim.
struct ClaimPull {
    static constexpr std::string_view kind = "pull";
    static constexpr Millis lasts = 5s;
    std::uint64_t ticket = 0;
    std::string repository, owner;
    std::vector<std::string> digests;  // the image's and its layers'
    bool renewal = false;
    GRID_FIELDS(ticket, repository, owner, digests, renewal)
    struct Reply {
        bool granted = false;
        std::vector<store::Image> sources;  // known images that have some of those layers
        GRID_FIELDS(granted, sources)
    };
};

}  // namespace grid::node
