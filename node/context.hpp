#pragma once

#include <random>

#include "node/coordinator_link.hpp"

namespace grid::node {

// What every part of a node uses.
struct Context {
    Context(NodeId id, Environment& outside, std::uint64_t seed)
        : self(id),
          environment(outside),
          database(outside.database()),
          storage(database),
          random(seed),
          timers(outside),
          calls(id, outside, timers, random()),
          view(id, outside, calls, random()),
          coordinator(outside, timers, calls, view) {}

    Millis now() const { return environment.now(); }
    void log(const std::string& line) const { environment.log(line); }

    NodeId self;
    Environment& environment;
    store::Database& database;
    Storage storage;
    std::mt19937_64 random;
    Timers timers;
    Calls calls;
    View view;
    CoordinatorLink coordinator;
};

}  // namespace grid::node
