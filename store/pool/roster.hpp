#pragma once

#include <map>
#include <string>

#include "base/node_id.hpp"
#include "base/units.hpp"
#include "gossip/token.hpp"

namespace grid::store {

using Settings = std::map<std::string, std::string>;

enum class Role : std::uint8_t { member, standby, voter };

struct Member {
    std::string name;
    gossip::Contact contact;
    Role role = Role::member;
    GRID_FIELDS(name, contact, role)
};

struct PoolSettings {
    // Long enough to ride out a failover and a reboot of a switch.
    Millis lease = 30s;
    std::vector<std::string> admins;
    std::vector<std::string> submitters;  // empty for everyone
    GRID_FIELDS(lease, admins, submitters)

    // Throws Error.
    void set(const std::string& name, const std::string& value);
    Settings shown() const;
};

// The part of the pool's state that every node keeps, with or without the log.
struct Roster {
    std::uint64_t version = 0;  // the index of the entry that last changed it
    Bytes pool;                 // random, so that two pools are never confused
    std::map<NodeId, Member> members;
    PoolSettings settings;
    GRID_FIELDS(version, pool, members, settings)

    std::string name_of(NodeId id) const;
};

// Throws Error.
void check_node_name(const std::string& name);

}  // namespace grid::store
