#pragma once

// The decisions about jobs that the log records. Each is harmless to repeat.

#include "store/queue/model.hpp"

namespace grid::store {

// Gives a submission its batch number; the same key always gets the same one.
struct Reserve {
    std::string owner;
    std::string key;
    std::uint64_t bytes = 0;  // of its inputs, for the coordinator to check against the quota
    GRID_FIELDS(owner, key, bytes)
};

// One piece of a description too long for a single entry.
struct Stage {
    BatchId batch = 0;
    Hash digest{};
    std::uint32_t part = 0;
    Bytes data;
    GRID_FIELDS(batch, digest, part, data)
};

struct Accept {
    Stage last;
    NodeId home = no_node;
    bool delivers = false;
    FileSet inputs;
    std::uint64_t input_bytes = 0;
    Bytes seal;
    GRID_FIELDS(last, home, delivers, inputs, input_bytes, seal)
};

struct Assign {
    JobId job;
    std::vector<Placement> placements;
    GRID_FIELDS(job, placements)
};

struct Start {
    AttemptId attempt;
    GRID_FIELDS(attempt)
};

struct Finish {
    AttemptId attempt;
    std::vector<Outcome> outcomes;
    std::optional<Reason> hold;  // the job cannot count as done
    GRID_FIELDS(attempt, outcomes, hold)
};

struct Requeue {
    AttemptId attempt;
    std::string reason;
    bool returned = false;  // its worker knows that it never started
    GRID_FIELDS(attempt, reason, returned)
};

enum class Verb : std::uint8_t { remove, hold, release };

struct Act {
    std::uint64_t request = 0;  // random; a repeat gets the first answer and changes nothing
    Verb verb = Verb::remove;
    Caller caller;
    std::vector<job::Selector> jobs;
    bool all = false;
    std::string reason;
    GRID_FIELDS(request, verb, caller, jobs, all, reason)
};

struct Delivered {
    BatchId batch = 0;
    EventNumber through = 0;
    std::vector<std::pair<Proc, std::string>> notes;
    GRID_FIELDS(batch, through, notes)
};

struct AddHolder {
    PinId pin;
    NodeId holder = no_node;
    GRID_FIELDS(pin, holder)
};

// Reserves again the number that an earlier epoch gave to a submission.
struct Reclaim {
    Reserve request;
    BatchId batch = 0;
    GRID_FIELDS(request, batch)
};

// The batch's home cannot take its results, so they wait in the pool.
struct Abandon {
    BatchId batch = 0;
    std::string reason;
    GRID_FIELDS(batch, reason)
};

// The owner has all of a batch's results so far, which now count as delivered.
struct Collect {
    Caller caller;
    BatchId batch = 0;
    std::optional<Proc> ended;  // how many jobs that is; if not given, all
    GRID_FIELDS(caller, batch, ended)
};

// Erases a settled batch, or the next part of it.
struct Forget {
    BatchId batch = 0;
    GRID_FIELDS(batch)
};

}  // namespace grid::store
