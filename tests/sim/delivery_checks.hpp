#pragma once

#include "tests/sim/history.hpp"
#include "tests/sim/submission.hpp"

namespace grid::sim {

// What a batch's home must hold, given its history.
struct Delivery {
    World& world;
    const Submission& submission;
    store::BatchId batch;
    History& history;
    const MemoryFolders& folders;
    // The home lost records meanwhile, so it may repeat entries, and forget which job had taken a name.
    bool forgetful = false;

    // At any time: the user log has the first of the events, once each and in order. True if it has all.
    bool check_user_log() const;
    // Once it counts as delivered: the folder has each job's last result, and nothing else.
    void check_files() const;

    struct End {
        store::EventKind kind{};  // finished or removed
        bool stands = false;      // no retry follows it
        std::size_t retries = 0;
    };
    // Through a recovery there is no one history to compare with. At any time: the user log tells of no job's
    // end twice, unless a retry lies between. Returns the last ends that it tells of.
    std::map<store::Proc, End> check_ends() const;
    // The attempt whose output is at a job's stdout path, which must be one whose result the log has.
    std::optional<store::AttemptId> check_stdout(store::Proc proc) const;
    // The files that the attempt wrote are there.
    void check_outputs(store::AttemptId id) const;
};

}  // namespace grid::sim
