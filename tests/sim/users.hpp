#pragma once

#include "tests/sim/delivery_checks.hpp"
#include "tests/sim/pool.hpp"

namespace grid::sim {

// People who use the API on any machine, and check its answers against the history.
class Users {
public:
    explicit Users(Pool& pool);

    // Tries again until it is accepted.
    void submit(Submission submission, Machine& home);
    void submit_something();
    // Holds, releases, removes, waits for, lists, reads or submits again one of the batches.
    void meddle();

    // Releases what is held, and runs the world until every batch has ended and is where it should be.
    void see_through();

private:
    struct Batch {
        Submission submission;
        Machine& home;
        store::BatchId id = 0;  // once it is accepted
        bool removal_asked = false;
        bool awaited = false;
    };

    void send(Batch& batch);
    void accepted(Batch& batch, const api::Submit::Reply& reply);
    void wait(Batch& batch, Machine& machine);
    void read_stdout(const Batch& batch, store::JobId job, api::Logs request);
    Delivery delivery_of(const Batch& batch);
    // Fails the run unless faults can explain it.
    void excuse(const Error& error);

    Pool& pool_;
    World& world_;
    std::list<Batch> batches_;
};

}  // namespace grid::sim
