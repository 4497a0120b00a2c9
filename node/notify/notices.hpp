#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/fields.hpp"
#include "base/units.hpp"

namespace grid::node {

enum class Occasion : std::uint8_t { batch_ended, job_held, machine_drained, spare_voter_lost };

// Something to tell of, or several things of one occasion.
struct Notice {
    Occasion occasion = Occasion::batch_ended;
    std::string owner, person;
    std::vector<std::string> subjects;  // the first few batches or machines
    std::uint64_t count = 1;            // of batches that ended, jobs that were held, or times
    std::string job, reason;            // the first
    std::uint64_t succeeded = 0, failed = 0, removed = 0;
    GRID_FIELDS(occasion, owner, person, subjects, count, job, reason, succeeded, failed, removed)

    // One line, which users' text cannot break.
    std::string message() const;
    std::map<std::string, std::string> variables() const;
};

// Decides what the `notify` command is told, and when. It reads no clock and has a bounded size, so a copy
// of it can go on elsewhere. Stored, and sent to peers.
class Notices {
public:
    static constexpr std::size_t max_groups = 200;

    void add(Notice notice);
    // These two tell of changes for the worse. Without a reason, a machine is ready.
    void see_machine(const std::string& name, const std::optional<std::string>& drained_because);
    void see_voters(bool has_spare, std::vector<std::string> missing, std::string survival);
    const std::set<std::string>& drained() const { return drained_; }

    void pass(Millis elapsed);
    // What is due, if anything. It stays the same until told() is called.
    const std::optional<Notice>& next();
    void told() { telling_.reset(); }

private:
    // What concerns one person, or one machine.
    struct Group {
        std::optional<Notice> pending;
        Millis waited{};
        Millis debt{};  // each call adds to it, and time pays it off
        GRID_FIELDS(pending, waited, debt)

        bool due() const;
    };

    std::map<std::string, Group> groups_;
    std::optional<Notice> telling_;
    std::set<std::string> drained_;
    bool has_spare_ = false;

public:
    GRID_FIELDS(groups_, telling_, drained_, has_spare_)
};

}  // namespace grid::node
