#pragma once

// What a batch asks of the pool besides machines. It travels as attributes, so any dialect or client can
// set it.

#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "job/classad/classad.hpp"
#include "job/ids.hpp"

namespace grid::job {

namespace attribute {
inline constexpr const char* person = "GridPerson";           // from GRID_PERSON
inline constexpr const char* submit_folder = "SubmitFolder";  // where the command was typed
inline constexpr const char* after = "GridAfter";             // a string of ids, with commas
inline constexpr const char* after_any = "GridAfterAny";
inline constexpr const char* max_running = "GridMaxRunning";
inline constexpr const char* time_limit = "AllowedExecuteDuration";  // in seconds
// A string of machines' names, with commas. The job goes to one of them only if no other matches it.
inline constexpr const char* avoid = "GridAvoid";
// The same, for those whose prologs have failed for the job.
inline constexpr const char* drained = "GridDrained";
// The dialect of the file that described it, such as "htcondor".
inline constexpr const char* dialect = "GridDialect";
// The path of the DAG that it stands for. It runs nothing, and its home follows the DAG.
inline constexpr const char* dag = "GridDag";
}  // namespace attribute

struct Terms {
    // GridPerson, else the accounting group, else the submit folder, else Iwd, else empty.
    std::string person;
    std::vector<Selector> after;      // must succeed first
    std::vector<Selector> after_any;  // must end first
    std::optional<Proc> max_running;  // also from HTCondor's max_materialize
};

// From the ad of a batch's first job. Throws Error.
Terms terms_of(const classad::Ad& ad);

// False for a folder.
inline bool is_named(const std::string& person) { return !person.empty() && person.front() != '/'; }

// The lesser of AllowedExecuteDuration and AllowedJobDuration.
std::optional<Millis> time_limit_of(const classad::Ad& ad);

// Whether the attribute is one of the Terms, which hold for a whole batch.
bool is_term(std::string_view name);

// Throws Error unless each attribute parses and may be changed after the submit.
void check_amendment(const Attributes& changes);

}  // namespace grid::job
