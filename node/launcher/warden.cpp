#include "node/launcher/warden.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "node/launcher/protocol.hpp"

namespace grid::launcher {
namespace {

using std::chrono::microseconds;

// A short job is never measured, and a young one often.
constexpr Millis shortest_reading_period = 20ms, longest_reading_period = 200ms;
// Each pause is at least this many times as long as the work before it.
constexpr int rest_after_reading = 10, rest_after_slice = 20, rest_after_walk = 50;
constexpr Millis walk_slice = 5ms;
constexpr Millis walk_period = 200ms;
// Without a limit, the disk is measured only for people to see.
constexpr Millis first_idle_walk = 1s, idle_walk_period = 10s;
constexpr int rest_after_idle_walk = 1000;
// A meter counts in ticks, and the kernel's account of reaped processes is exact.
constexpr Millis meter_error = 50ms;
constexpr int killed_as_a_shell_says = 128 + SIGKILL;

microseconds to_duration(timeval time) {
    return std::chrono::seconds(time.tv_sec) + microseconds(time.tv_usec);
}

Usage usage_of(int who) {
    rusage usage{};
    getrusage(who, &usage);
    return {to_duration(usage.ru_utime), to_duration(usage.ru_stime),
            static_cast<std::uint64_t>(usage.ru_maxrss) * kib};
}

microseconds cpu_of(const Usage& usage) { return usage.user_time + usage.system_time; }

}  // namespace

Warden::Warden(const Launch& launch, const Cgroup* cgroup)
    : limits_(launch.limits),
      polls_(cgroup == nullptr),
      meter_(polls_ ? process_meter() : cgroup_meter(*cgroup)),
      began_(steady_now()),
      next_reading_(began_ + shortest_reading_period),
      checked_at_(std::chrono::steady_clock::now()),
      walk_(launch.folder),
      next_walk_(began_ + (limits_.disk_bytes != 0 ? walk_period : first_idle_walk)) {}

void Warden::check(bool alarmed, bool frozen, std::uint64_t output_bytes) {
    const auto awake = std::chrono::steady_clock::now();
    const auto passed = awake - std::exchange(checked_at_, awake);
    if (!std::exchange(frozen_, frozen)) run_time_ += passed;
    if (limits_.time && std::chrono::duration_cast<Millis>(run_time_) >= *limits_.time) exceed(Limit::time);

    const Millis now = steady_now();
    if (alarmed || now >= next_reading_) note(meter_->shortage(false));
    if (now >= next_reading_) take_reading();
    if (now >= next_walk_) walk_on(output_bytes);
    if (is_over_disk(output_bytes)) note_disk(output_bytes);
}

// The first is the cause of the rest.
void Warden::exceed(Limit limit) {
    if (exceeded_ == Limit::none && !machine_short_) exceeded_ = limit;
}

// A job without a limit may itself have used up the machine's memory, and ends as the kernel has it.
void Warden::note(Shortage shortage) {
    if (limits_.memory_bytes == 0) return;
    if (shortage == Shortage::job) exceed(Limit::memory);
    if (shortage == Shortage::machine && exceeded_ == Limit::none) machine_short_ = true;
}

void Warden::take_reading() {
    const Usage before = usage_of(RUSAGE_SELF);
    const auto is_over_memory = [&](const Reading& reading) {
        return polls_ && limits_.memory_bytes != 0 && reading.memory_bytes > limits_.memory_bytes;
    };
    Reading reading = meter_->read();
    // Shared pages count twice if one of their processes ends meanwhile.
    if (is_over_memory(reading)) reading = meter_->read();
    if (is_over_memory(reading)) exceed(Limit::memory);
    if (limits_.processes != 0 && reading.processes > limits_.processes) exceed(Limit::processes);

    const Usage own = usage_of(RUSAGE_SELF);
    usage_.user_time = std::max(usage_.user_time, reading.user_time - own.user_time);
    usage_.system_time = std::max(usage_.system_time, reading.system_time - own.system_time);
    usage_.peak_memory_bytes = std::max(usage_.peak_memory_bytes, reading.memory_bytes);
    has_read_ = true;

    // By the processor's time, or a busy machine would be polled seldom.
    const auto cost = std::chrono::duration_cast<Millis>(cpu_of(own) - cpu_of(before));
    const Millis now = steady_now();
    const Millis period = std::clamp((now - began_) / 4, shortest_reading_period, longest_reading_period);
    next_reading_ = now + std::max(period, cost * rest_after_reading);
}

void Warden::walk_on(std::uint64_t output_bytes) {
    const Millis began = steady_now();
    const bool is_first_slice = !std::exchange(walking_, true);
    if (is_first_slice) walk_.restart(), walk_cost_ = {};
    const bool done = walk_.advance(began + walk_slice);
    const Millis now = steady_now();
    walk_cost_ += std::min(now - began, walk_slice);
    has_walked_ = true;

    const std::uint64_t bytes = walk_.bytes() + output_bytes;
    if (!done && !is_over_disk(bytes)) {
        next_walk_ = now + (seemed_over_disk_ ? walk_slice : walk_slice * rest_after_slice);
        return;
    }
    walking_ = false;
    // A slow walk may add up files that never existed together, so a quick one must confirm it.
    seemed_over_disk_ = is_over_disk(bytes) && !is_first_slice && !seemed_over_disk_;
    if (seemed_over_disk_) return;
    note_disk(bytes);
    next_walk_ =
        now + (limits_.disk_bytes != 0 ? std::max(walk_period, walk_cost_ * rest_after_walk)
                                       : std::max(idle_walk_period, walk_cost_ * rest_after_idle_walk));
}

void Warden::note_disk(std::uint64_t bytes) {
    usage_.peak_disk_bytes = std::max(usage_.peak_disk_bytes, bytes);
    if (is_over_disk(bytes)) exceed(Limit::disk);
}

void Warden::conclude(Exit& exit, bool cut_short, std::uint64_t output_bytes) {
    Usage reaped = usage_of(RUSAGE_CHILDREN);

    if (!cut_short) {
        Shortage shortage = meter_->shortage(exit.signal == SIGKILL || exit.code == killed_as_a_shell_says);
        // It grew faster than it was polled.
        if (polls_ && shortage == Shortage::machine && reaped.peak_memory_bytes > limits_.memory_bytes)
            shortage = Shortage::job;
        note(shortage);
    }
    if (has_read_ && !polls_) take_reading();
    if (!cut_short && (limits_.disk_bytes != 0 || has_walked_)) {
        walk_.restart();
        walk_.advance(limits_.disk_bytes != 0 ? Millis::max() : steady_now() + walk_slice);
        note_disk(walk_.bytes() + output_bytes);
    }

    // The time of a child whose parent ignores SIGCHLD is in no account of reaped processes.
    const bool lost_time = cpu_of(usage_) > cpu_of(reaped) + meter_error;
    exit.user_time = (lost_time ? usage_ : reaped).user_time;
    exit.system_time = (lost_time ? usage_ : reaped).system_time;
    // The largest process's peak shows a spike between two readings. But it counts mapped files.
    if (!polls_ && limits_.memory_bytes != 0)
        reaped.peak_memory_bytes = std::min(reaped.peak_memory_bytes, limits_.memory_bytes);
    exit.peak_memory_bytes = std::max(usage_.peak_memory_bytes, reaped.peak_memory_bytes);
    exit.peak_disk_bytes = usage_.peak_disk_bytes;
    if (exit.failure.empty()) exit.exceeded = exceeded_;
    if (exceeded_ == Limit::memory) blame_memory(Shortage::job, limits_, exit);
    if (machine_short_) blame_memory(Shortage::machine, limits_, exit);
}

void blame_memory(Shortage shortage, const Limits& limits, Exit& exit) {
    if (shortage == Shortage::none || limits.memory_bytes == 0) return;
    exit.code = 0;
    exit.signal = SIGKILL;
    exit.machine_fault = shortage == Shortage::machine;
    if (exit.machine_fault) {
        exit.failure = failed({"the machine ran out of memory, and killed a job that was within its limit",
                               "lower the node's `memory` setting, or find what else uses it"},
                              true)
                           .failure;
    } else {
        exit.failure.clear();
        exit.exceeded = Limit::memory;
        exit.peak_memory_bytes = std::max(exit.peak_memory_bytes, limits.memory_bytes);
    }
}

}  // namespace grid::launcher
