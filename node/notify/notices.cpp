#include "node/notify/notices.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"

namespace grid::node {
namespace {

// What happens together is told together.
constexpr Millis gathering = 1s;
constexpr std::size_t max_subjects = 20;
constexpr std::size_t max_text_bytes = 1000;

// A group gets so many calls at once, and then one in each period.
struct Pace {
    const char* event;
    int burst;
    Millis period;
};

const Pace& pace_of(Occasion occasion) {
    static constexpr std::array<Pace, 4> paces{{{"batch_ended", 10, 1min},
                                                {"job_held", 3, 5min},
                                                {"machine_drained", 3, 30min},
                                                {"spare_voter_lost", 3, 30min}}};
    return paces.at(static_cast<std::size_t>(occasion));
}

std::string shortened(std::string text) {
    if (text.size() <= max_text_bytes) return text;
    std::size_t end = max_text_bytes;
    while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80U) --end;  // inside a character
    return text.substr(0, end) + "...";
}

void merge(std::optional<Notice>& into, Notice more) {
    if (!into) {
        into = std::move(more);
        return;
    }
    if (into->owner != more.owner) into->owner.clear();
    if (into->person != more.person) into->person.clear();
    for (std::string& subject : more.subjects) {
        if (into->subjects.size() < max_subjects && std::ranges::count(into->subjects, subject) == 0)
            into->subjects.push_back(std::move(subject));
    }
    into->count += more.count;
    into->succeeded += more.succeeded;
    into->failed += more.failed;
    into->removed += more.removed;
}

std::string sentence(const Notice& notice) {
    const bool one = notice.count == 1;
    const std::string subjects =
        join(notice.subjects, ", ") + (notice.subjects.size() < max_subjects ? "" : "...");
    std::string whose = notice.owner.empty() ? "" : " of " + notice.owner;
    if (!notice.person.empty() && !notice.person.starts_with('/'))
        whose += fmt::format(" ({})", notice.person);
    switch (notice.occasion) {
        case Occasion::batch_ended:
            return fmt::format("{} ended: {} job{} succeeded{}{}.",
                               one ? fmt::format("Batch {}{} has", subjects, whose)
                                   : fmt::format("{} batches{} ({}) have", notice.count, whose, subjects),
                               notice.succeeded, notice.succeeded == 1 ? "" : "s",
                               notice.failed == 0 ? "" : fmt::format(", {} failed", notice.failed),
                               notice.removed == 0 ? "" : fmt::format(", {} removed", notice.removed));
        case Occasion::job_held:
            if (one) return fmt::format("Job {}{} was held: {}", notice.job, whose, notice.reason);
            return fmt::format("{} jobs{} were held, in batch {}. The first was {}: {}", notice.count, whose,
                               subjects, notice.job, notice.reason);
        case Occasion::machine_drained:
            if (notice.subjects.size() > 1)
                return fmt::format("Machines {} were drained. The first: {}", subjects, notice.reason);
            return fmt::format("Machine {} was drained{}: {}", subjects,
                               one ? "" : fmt::format(" {} times", notice.count), notice.reason);
        case Occasion::spare_voter_lost:
            return fmt::format("The pool has lost its spare voter{}{}. {}",
                               one ? "" : fmt::format(" {} times", notice.count),
                               subjects.empty() ? "" : fmt::format(": {} cannot vote", subjects),
                               notice.reason);
    }
    return {};
}

}  // namespace

std::string Notice::message() const { return printable(sentence(*this)); }

std::map<std::string, std::string> Notice::variables() const {
    const bool of_jobs = occasion == Occasion::batch_ended || occasion == Occasion::job_held;
    const std::string first = subjects.empty() ? "" : subjects.front();
    const auto of_batch = [this](std::uint64_t jobs) {
        return occasion == Occasion::batch_ended ? std::to_string(jobs) : "";
    };
    std::map<std::string, std::string> all{{"GRID_EVENT", pace_of(occasion).event},
                                           {"GRID_MESSAGE", sentence(*this)},
                                           {"GRID_COUNT", std::to_string(count)},
                                           {"GRID_OWNER", owner},
                                           {"GRID_PERSON", person},
                                           {"GRID_CLUSTER", of_jobs ? first : ""},
                                           {"GRID_CLUSTERS", of_jobs ? join(subjects, " ") : ""},
                                           {"GRID_JOB_ID", job},
                                           {"GRID_NODE", of_jobs ? "" : first},
                                           {"GRID_NODES", of_jobs ? "" : join(subjects, " ")},
                                           {"GRID_REASON", reason},
                                           {"GRID_SUCCEEDED", of_batch(succeeded)},
                                           {"GRID_FAILED", of_batch(failed)},
                                           {"GRID_REMOVED", of_batch(removed)}};
    for (auto& entry : all) entry.second = printable(entry.second);
    return all;
}

bool Notices::Group::due() const {
    if (!pending || waited < gathering) return false;
    const Pace& pace = pace_of(pending->occasion);
    return debt <= (pace.burst - 1) * pace.period;
}

void Notices::add(Notice notice) {
    notice.person = shortened(std::move(notice.person));
    notice.reason = shortened(std::move(notice.reason));
    notice.subjects.resize(std::min(notice.subjects.size(), max_subjects));
    // Someone who submits from many folders is still one person.
    const std::string who = notice.occasion == Occasion::machine_drained
                                ? notice.subjects.at(0)
                                : notice.owner + '/' + (notice.person.starts_with('/') ? "" : notice.person);
    const std::string everyone = pace_of(notice.occasion).event;
    const std::string key = everyone + ' ' + who;
    Group& group = groups_[groups_.size() < max_groups || groups_.contains(key) ? key : everyone];
    merge(group.pending, std::move(notice));
}

void Notices::see_machine(const std::string& name, const std::optional<std::string>& drained_because) {
    if (!drained_because) {
        drained_.erase(name);
    } else if (drained_.insert(name).second) {
        add({.occasion = Occasion::machine_drained, .subjects = {name}, .reason = *drained_because});
    }
}

void Notices::see_voters(bool has_spare, std::vector<std::string> missing, std::string survival) {
    if (std::exchange(has_spare_, has_spare) && !has_spare) {
        add({.occasion = Occasion::spare_voter_lost,
             .subjects = std::move(missing),
             .reason = std::move(survival)});
    }
}

void Notices::pass(Millis elapsed) {
    for (auto& [key, group] : groups_) {
        group.debt = std::max(group.debt - elapsed, 0ms);
        group.waited = group.pending ? group.waited + elapsed : 0ms;
    }
    std::erase_if(groups_,
                  [](const auto& entry) { return !entry.second.pending && entry.second.debt == 0ms; });
}

const std::optional<Notice>& Notices::next() {
    if (telling_) return telling_;
    // The pool's own troubles first, and then whoever has waited longest.
    const auto urgency = [](const Group& group) {
        return std::pair(group.pending->occasion >= Occasion::machine_drained, group.waited);
    };
    Group* first = nullptr;
    for (auto& [key, group] : groups_) {
        if (group.due() && (first == nullptr || urgency(group) > urgency(*first))) first = &group;
    }
    if (first == nullptr) return telling_;
    const Occasion occasion = first->pending->occasion;
    const auto take = [&](Group& group) {
        merge(telling_, *std::exchange(group.pending, {}));
        group.debt += pace_of(occasion).period;
        group.waited = 0ms;
    };
    take(*first);
    if (occasion != Occasion::machine_drained) return telling_;
    // A room's machines often fail together.
    for (auto& [key, group] : groups_) {
        if (!group.pending || group.pending->occasion != occasion) continue;
        group.waited = std::max(group.waited, gathering);
        if (group.due()) take(group);
    }
    return telling_;
}

}  // namespace grid::node
