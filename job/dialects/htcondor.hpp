#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "job/batch.hpp"

namespace grid::job {

struct SubmitContext {
    std::string folder;  // absolute; where the user is
    std::map<std::string, std::string> environment;
    std::int64_t unix_time = 0;
    std::uint64_t seed = 0;
    // The number of the file's nth batch, from 0. It costs a request to the pool, so it is asked for only
    // when a macro needs it, and once at most.
    std::function<BatchId(std::size_t nth)> batch_id;
};

struct Submission {
    std::vector<Batch> batches;
    std::vector<std::string> warnings;  // each names the file and line, and appears once
};

// `name` is the file's name, for messages. Throws Error, which names the file, the line and the cure.
Submission read_htcondor(std::string_view text, const std::string& name, const SubmitContext& context);

}  // namespace grid::job
