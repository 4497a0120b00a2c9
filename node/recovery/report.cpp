#include "node/recovery/report.hpp"

namespace grid::node {

std::vector<std::string> recovery_report(const store::Roster& roster, const std::vector<Copy>& copies,
                                         Millis wall) {
    std::vector<std::string> absent, absent_voters;
    for (const auto& [id, member] : roster.members) {
        if (std::ranges::count(copies, id, &Copy::node) > 0) continue;
        absent.push_back(member.name);
        if (member.role == store::Role::voter) absent_voters.push_back(member.name);
    }
    std::ranges::sort(absent);
    std::ranges::sort(absent_voters);
    const Copy& best = copies.front();
    const std::string source = roster.name_of(best.node);

    std::vector<std::string> report;
    if (!best.has_state()) {
        report.push_back(
            fmt::format("No node that answers has a copy of the log, so {} would begin with an empty queue "
                        "and no history. With a backup, use `grid pool restore` instead.",
                        source));
    } else {
        const Millis age = std::chrono::ceil<std::chrono::seconds>(std::max(wall - best.last_event_at, 1ms));
        report.push_back(
            fmt::format("The pool would go on from {}'s copy of the log{}, which has {} entries{}.", source,
                        best.in_doubt ? ", cut short by damage" : "", best.last.index,
                        best.last_event_at == 0ms
                            ? ""
                            : fmt::format("; its last change to a job was {} ago", format_duration(age))));
    }
    if (!absent_voters.empty()) {
        report.push_back(fmt::format(
            "These voters do not answer: {}. If they are only off or cut off, bring them back instead, and "
            "nothing is lost. After a recovery they give up their logs, and return as plain members.",
            join(absent_voters, ", ")));
    }
    report.emplace_back(
        "What may be lost is whatever the pool did after that copy ends. Jobs that ended since run again, "
        "though a result that was delivered is not replaced while its batch is unfinished. Removals, holds "
        "and settings since are undone.");
    report.emplace_back(
        "Batches that were accepted since are submitted again by the machines that they came from.");
    if (!absent.empty()) {
        report.push_back(
            fmt::format("Such batches from {} are missing until those machines return, and so are inputs and "
                        "results that only they hold.",
                        join(absent, ", ")));
    }
    if (roster.format < store::format_level)
        report.emplace_back(
            "Nodes of release 0.1.0 take no part until they are upgraded, and do not submit again the "
            "batches that they took.");
    return report;
}

}  // namespace grid::node
