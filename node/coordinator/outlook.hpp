#pragma once

#include "node/coordinator/schedule.hpp"

namespace grid::node::scheduling {

// The waiting jobs of one batch that have the same priority and about the same machines.
struct Stretch {
    job::Proc first = UINT32_MAX, end = 0;
    double jobs = 0, work = 0;  // in cores times milliseconds, and infinite if unknown
    double jobs_before = 0, work_before = 0;

    // Exact unless it has gaps.
    double part_before(job::Proc proc) const {
        return static_cast<double>(std::clamp(proc, first, end) - first) / (end - first);
    }
};

// Why jobs wait, and for how long. What it works out is kept until the schedule changes, so a listing pays
// once for each person and shape, and next to nothing for each job.
struct Outlook {
    // Of the first job of one person and shape.
    struct Verdict {
        std::string reason;
        bool stuck = false;
        std::optional<Millis> start;  // from now
        double cpus = 0;              // that such jobs can expect to share
    };
    struct Queue {
        std::map<const Part*, const Stretch*> stretch_of;
        std::map<std::tuple<std::int64_t, job::BatchId, std::size_t>, Stretch> stretches;
        std::optional<Millis> first_end;  // of the person's running jobs
    };

    State& state;
    std::uint64_t changes;
    Millis wall;
    std::map<std::pair<const Person*, const Shape*>, Verdict> verdicts;
    std::map<const Person*, Queue> queues;
    std::map<const Slot*, std::vector<Release>> releases;
    std::map<const Account*, std::pair<double, double>> contest;  // see `due`
    std::size_t matches = 0;

    static Outlook& of(State& state, Millis wall);
    // Others' shapes are matched only as far as that is cheap.
    bool try_rematch(Shape& shape);
    // Those before this person in line who wait for some of the same machines.
    std::vector<Person*> rivals(const Person& person, const Shape& shape, std::size_t most);
    std::string why_before(const Person& rival, const Person& person) const;
    // Empty unless a machine has room that the job may not use.
    static std::string withheld_room(const Shape& shape);
    const Verdict& verdict(Person& person, Shape& shape);

    // In estimates.cpp. Times are from now.
    std::optional<Millis> first_room(const Person& person, const Shape& shape);
    // The part of the pool that the person gets if all who are in line stay there.
    double due(const Person& person);
    double expected_cpus(Person& person, const Shape& shape);
    std::optional<Millis> next_end(const Batch& batch, bool last) const;
    Queue& queue(const Person& person);
    const Stretch* stretch_of(const Part& part);
    std::optional<Millis> starts_in(const Part& part, job::Proc proc);
};

}  // namespace grid::node::scheduling
