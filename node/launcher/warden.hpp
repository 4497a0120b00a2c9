#pragma once

#include "node/launcher/meters.hpp"

namespace grid::launcher {

// Measures a job, and says when it must end for a limit. The job's init owns it, so the limits hold without a
// node, and a slow disk holds up no other job.
class Warden {
public:
    // Before the sandbox is entered. Without a cgroup it polls. Throws Error.
    Warden(const Launch& launch, const Cgroup* cgroup);

    // Call `check` when this fires, at that time, and whenever else.
    pollfd alarm() const { return meter_->alarm(); }
    Millis next_check() const { return std::min(next_reading_, next_walk_); }
    // Does a bounded piece of work. `output_bytes` is all that the job has printed.
    void check(bool alarmed, bool frozen, std::uint64_t output_bytes);

    bool must_kill() const { return machine_short_ || (exceeded_ != Limit::none && !is_out_of_time()); }
    bool is_out_of_time() const { return exceeded_ == Limit::time; }
    const Usage& usage() const { return usage_; }

    // Once no process is left. It adds what was used, and any limit that was met, to how the job ended.
    void conclude(Exit& exit, bool cut_short, std::uint64_t output_bytes);

private:
    void exceed(Limit limit);
    void note(Shortage shortage);
    void take_reading();
    void walk_on(std::uint64_t output_bytes);
    void note_disk(std::uint64_t bytes);
    bool is_over_disk(std::uint64_t bytes) const {
        return limits_.disk_bytes != 0 && bytes > limits_.disk_bytes;
    }

    const Limits& limits_;
    bool polls_;
    std::unique_ptr<Meter> meter_;
    Usage usage_;
    Limit exceeded_ = Limit::none;
    bool machine_short_ = false;

    Millis began_, next_reading_;
    bool has_read_ = false;
    std::chrono::steady_clock::time_point checked_at_;  // a clock that stops while the machine sleeps
    std::chrono::steady_clock::duration run_time_{};
    bool frozen_ = false;

    FolderWalk walk_;
    Millis next_walk_, walk_cost_{};
    bool walking_ = false, has_walked_ = false;
    bool seemed_over_disk_ = false;
};

// The Exit of a job that the kernel ended, or maimed, for lack of memory.
void blame_memory(Shortage shortage, const Limits& limits, Exit& exit);

}  // namespace grid::launcher
