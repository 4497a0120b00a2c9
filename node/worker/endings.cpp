#include "node/worker/endings.hpp"

namespace grid::node {
namespace {

using store::HoldCode;

// By then a large job has had its chance on other machines, or on this one after a rest.
constexpr std::uint32_t attempts_for_a_large_job = 3;
// A job may fill the disk and clear up before it fails, so that it never looks large.
constexpr std::uint32_t attempts_for_any_job = 10;

std::string some_of(const std::vector<std::string>& names) {
    const std::string first = printable(names.front().substr(0, 200));
    return names.size() == 1 ? first : fmt::format("{} and {} more", first, names.size() - 1);
}

}  // namespace

Ending ending_of(const launcher::Exit& exit, const Findings& findings, store::FileSet files,
                 std::uint64_t bytes) {
    using std::chrono::duration_cast;
    store::Outcome outcome{.exit_code = exit.signal != 0 ? 0 : exit.code,
                           .signal = exit.signal,
                           .wall = exit.wall_time,
                           .user_cpu = duration_cast<Millis>(exit.user_time),
                           .system_cpu = duration_cast<Millis>(exit.system_time),
                           .peak_memory_kb = exit.peak_memory_bytes / kib,
                           .files = std::move(files),
                           .bytes = bytes};
    Ending ending;
    std::vector<std::string> notes;
    if (!findings.missing.empty()) {
        const std::string missing = "it did not write its declared output " + some_of(findings.missing);
        // A job that failed has said enough; one that claims success needs its owner's eye.
        if (outcome.succeeded()) {
            ending.hold = {missing + "; correct transfer_output_files or the program, and submit again",
                           HoldCode::output};
        } else {
            notes.push_back(missing);
        }
    }
    if (!findings.skipped.empty()) {
        notes.push_back(fmt::format("not returned, being no plain file in the job's folder: {}",
                                    some_of(findings.skipped)));
    }
    outcome.note = join(notes, "; ");
    ending.outcome = std::move(outcome);
    return ending;
}

Ending ending_for_full_disk(const std::string& node_name, std::uint32_t ordinal, const DiskUse& disk) {
    const bool large = disk.capacity > 0 && disk.folder >= store::disk_reserve(disk.capacity);
    if (ordinal < (large ? attempts_for_a_large_job : attempts_for_any_job))
        return {.reason = fmt::format("the disk of {} was full", node_name), .machine_fault = true};
    return {
        .hold = store::Reason{
            fmt::format("the disk of {} ({}) was full in attempt {}, and the job's folder held {}; ask for "
                        "more with request_disk (outputs count twice), or write less",
                        node_name, format_size(disk.capacity), ordinal, format_size(disk.folder)),
            HoldCode::output}};
}

}  // namespace grid::node
