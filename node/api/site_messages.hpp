#pragma once

// The API's messages about images, and about taking machines out of service.

#include "node/api/messages.hpp"

namespace grid::api {

struct Drain {
    static constexpr std::string_view op = "drain";
    std::string name;
    std::string reason;  // several, with ; between
    std::string script;  // GRID_SCRIPT, if one of the node's own asks
    GRID_FIELDS(name, reason, script)
    using Reply = Done;
};

struct Resume {
    static constexpr std::string_view op = "resume";
    std::string name;
    GRID_FIELDS(name)
    struct Reply {
        std::string warning;  // if it takes no jobs all the same
        GRID_FIELDS(warning)
    };
};

// Keeps jobs off this desktop for so long; 0 ends that.
struct Pause {
    static constexpr std::string_view op = "pause";
    double seconds = 0;
    GRID_FIELDS(seconds)
    struct Reply {
        std::int64_t until = 0;
        GRID_FIELDS(until)
    };
};

struct Image {
    std::string name;
    std::string digest;
    std::string owner;  // who alone may use it; empty for everyone
    bool imported = false;
    std::uint64_t bytes = 0;  // packed
    std::int64_t used = 0;    // to within a day
    std::vector<std::string> holders;
    GRID_FIELDS(name, digest, owner, imported, bytes, used, holders)
};

// Those that the caller may use; an administrator gets all. By name.
struct Images {
    static constexpr std::string_view op = "images";
    GRID_FIELDS()
    struct Reply {
        std::vector<Image> images;
        GRID_FIELDS(images)
    };
};

// From an archive that was uploaded under `key`, or else from the registry in its name. Then a `key` keeps it
// for a minute, for the submit that has that key.
struct AddImage {
    static constexpr std::string_view op = "add_image";
    std::string name;
    std::string archive;  // its path in the upload
    std::string key;
    std::uint64_t uploaded = 0;
    Credentials credentials;
    GRID_FIELDS(name, archive, key, uploaded, credentials)
    struct Reply {
        std::string name;  // in full
        std::string digest;
        std::string warning;
        GRID_FIELDS(name, digest, warning)
    };
};

struct RemoveImage {
    static constexpr std::string_view op = "remove_image";
    std::string name;
    GRID_FIELDS(name)
    using Reply = Done;
};

}  // namespace grid::api
