#pragma once

#include <string>
#include <vector>

#include "job/batch.hpp"

namespace grid::cli {

// Warnings of arguments that name a file on this machine, which the job will not find where it runs. Of a
// large batch it looks at a sample. `from_file` says whether the cure is for a submit file or for `grid run`.
std::vector<std::string> unsent_files(job::BatchReader& jobs, job::BatchId id, bool from_file);

}  // namespace grid::cli
