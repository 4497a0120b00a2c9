#pragma once

// The part of the API that looks after invitations and members.

#include "node/api/messages.hpp"

namespace grid::api {

struct Invitation {
    std::string id;
    bool limited = false;
    std::int64_t made = 0, expires = 0;
    std::string made_by;
    std::uint32_t uses = 0, used = 0;  // the first is 0 for any number
    Settings attributes, settings;
    std::vector<std::string> nodes;  // the members that it has admitted
    GRID_FIELDS(id, limited, made, expires, made_by, uses, used, attributes, settings, nodes)
};

// Those that still admit machines.
struct Invitations {
    static constexpr std::string_view op = "invitations";
    GRID_FIELDS()
    struct Reply {
        std::vector<Invitation> invitations;
        GRID_FIELDS(invitations)
    };
};

struct Revoke {
    static constexpr std::string_view op = "revoke";
    std::string id;  // or the token
    GRID_FIELDS(id)
    using Reply = Invitation;
};

// Gives a setting or an attribute to the members that match now.
struct ConfigNodes {
    static constexpr std::string_view op = "config_nodes";
    std::string nodes;  // an expression
    std::string key, value;
    GRID_FIELDS(nodes, key, value)
    struct Reply {
        std::vector<std::string> nodes;
        bool attribute = false;
        std::string warning;
        GRID_FIELDS(nodes, attribute, warning)
    };
};

}  // namespace grid::api
