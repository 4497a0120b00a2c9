#pragma once

#include <memory>
#include <string>
#include <vector>

#include "job/dialects/htcondor/draft.hpp"
#include "job/dialects/htcondor/queue.hpp"

namespace grid::job::htcondor {

// Makes the jobs of each queue statement, from the macros as they then stand.
class Batches {
public:
    Batches(Macros& macros, Warnings& warnings) : macros_(macros), draft_(macros, warnings) {}

    void add(const Queue& queue);
    std::vector<Batch> finish();

private:
    void close_batch();
    void follow_executable();
    void add_row(const Queue& queue, std::size_t row);

    Macros& macros_;
    Draft draft_;
    std::vector<Batch> batches_;
    std::unique_ptr<BatchBuilder> builder_ = std::make_unique<BatchBuilder>();
    std::string executable_;  // of the open batch, as typed
    Proc next_proc_ = 0;
    std::uint64_t total_jobs_ = 0;
};

}  // namespace grid::job::htcondor
