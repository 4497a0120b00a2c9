#pragma once

#include <map>
#include <string>

#include "base/fields.hpp"
#include "base/units.hpp"

namespace grid::node {

// One call of an administrator's shell command or script.
struct Hook {
    std::string command;
    std::string user;  // who set it
    std::map<std::string, std::string> variables;
    std::string input;
    Millis timeout{};
    std::string script;     // instead of the command
    std::string lock_file;  // held while it runs, even if the node dies
    GRID_FIELDS(command, user, variables, input, timeout, script, lock_file)

    // The helper is this program again, as `grid __notify`.
    static constexpr std::string_view helper = "__notify";
    static int serve();
    // Both block, and throw Error unless the command succeeds in time.
    void run_in_helper() const;
    void run_here() const;  // for a process with one thread
    void run_locked() const;
};

}  // namespace grid::node
