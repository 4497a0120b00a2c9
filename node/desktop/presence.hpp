#pragma once

#include <string>

namespace grid::node {

// What a desktop's owner is owed at this moment.
struct Presence {
    std::string reason;  // why no job may start; empty once it has been idle for long enough
    bool frozen = false;
    std::string eviction;  // why its jobs must leave
    bool urgent = false;   // with little grace
    bool operator==(const Presence&) const = default;
};

}  // namespace grid::node
