#pragma once

#include <csignal>
#include <future>
#include <mutex>
#include <string>
#include <thread>

#include "base/file.hpp"

namespace grid::cli {

// Ties a job to this process: while the guard lives, Ctrl-C, SIGTERM or SIGHUP removes the job and exits.
// Make it before the job is submitted, and before any thread that takes signals.
class JobGuard {
public:
    explicit JobGuard(std::string node_folder);
    JobGuard(const JobGuard&) = delete;
    // Does not return if the job is being abandoned.
    ~JobGuard();

    // Once, when the job has been queued.
    void protect(const std::string& id) { announce_.set_value(id); }
    // Removes the job, and exits as if `signal` had ended this process. From any thread.
    [[noreturn]] void abandon(int signal);

private:
    void watch();

    std::string node_folder_;
    std::promise<std::string> announce_;
    std::future<std::string> id_ = announce_.get_future();
    std::mutex leaving_;
    sigset_t old_mask_{};
    Fd signals_, stop_;
    std::thread watcher_;
};

}  // namespace grid::cli
