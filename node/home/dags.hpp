#pragma once

#include "node/context.hpp"
#include "node/home/ledger.hpp"

namespace grid::node {

// Keeps a process running, as its user, for each unfinished DAG that was submitted here.
class Dags {
public:
    explicit Dags(Context& context);

    // Takes up the group's batch if it is new and stands for a DAG.
    void follow(const Deliver& group, const Ledger::Open& batch);

private:
    void tend();

    Context& context_;
    std::map<store::BatchId, User> unfinished_;
};

}  // namespace grid::node
