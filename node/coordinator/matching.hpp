#pragma once

// Whether a job may run on a machine, and if not, why.

#include <optional>
#include <string>
#include <vector>

#include "base/node_id.hpp"
#include "base/units.hpp"
#include "job/description.hpp"

namespace grid::node {

struct Machine {
    NodeId id = no_node;
    std::string name;
    classad::Ad ad;
    job::Resources total;
    std::string only_owner;
    bool sleeps = false;     // a desktop
    bool can_freeze = true;  // release 0.1.0 cannot

    static Machine from(NodeId id, std::string name, const job::Attributes& attributes,
                        std::string only_owner);
};

// What the jobs of one shape ask for.
struct Demand {
    classad::Ad ad;
    std::string owner;
    std::int64_t priority = 0;
    NodeId only_node = no_node;  // the home, for the local universe
    bool fenced = false;

    static Demand from(const job::Attributes& shape, NodeId home);
};

struct Match {
    double rank = 0;
    job::Resources needs;
};

// On the empty machine: what it has free is the scheduler's business.
std::optional<Match> match(const Demand& demand, const Machine& machine, Millis wall);

// Why none of these machines matches.
std::string explain_mismatch(const Demand& demand, const std::vector<const Machine*>& machines, Millis wall);

}  // namespace grid::node
