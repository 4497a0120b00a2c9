#pragma once

// HTCondor's commands. Each returns the exit status, or throws Error.

#include <string>
#include <vector>

namespace grid::cli::condor {

using Arguments = std::vector<std::string>;

int submit(const Arguments& words);
int submit_dag(const Arguments& words);
int queue(const Arguments& words);
int history(const Arguments& words);
int status(const Arguments& words);
int remove(const Arguments& words);
int hold(const Arguments& words);
int release(const Arguments& words);
int vacate(const Arguments& words);
int edit(const Arguments& words);
int prioritise(const Arguments& words);
int wait(const Arguments& words);
int tail(const Arguments& words);
int version(const Arguments& words);

// Runs one of them as HTCondor would: whatever goes wrong is an ERROR line, and status 1.
int run(int (*command)(const Arguments&), const Arguments& words);

}  // namespace grid::cli::condor
