#pragma once

#include "tests/sim/history.hpp"
#include "tests/sim/submission.hpp"

namespace grid::sim {

// What a batch's home must hold, given its history.
struct Delivery {
    World& world;
    const Submission& submission;
    store::BatchId batch;
    const std::vector<History::Happening>& history;
    const MemoryFolders& folders;

    // At any time: the user log has the first of the events, once each and in order. True if it has all.
    bool check_user_log() const;
    // Once it counts as delivered: the folder has each job's last result, and nothing else.
    void check_files() const;
};

}  // namespace grid::sim
