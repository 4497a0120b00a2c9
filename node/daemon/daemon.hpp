#pragma once

#include <csignal>
#include <functional>

#include "node/daemon/handover.hpp"
#include "node/settings.hpp"

namespace grid::node {

// SIGTERM and SIGINT make a node hand over its work and stop; this one makes it stop at once.
inline constexpr int stop_now_signal = SIGUSR1;
// Makes it run the program that is now at its path, and keep its jobs.
inline constexpr int restart_signal = SIGHUP;
// Makes it exit and keep its jobs, for a service manager that will start it again.
inline constexpr int step_out_signal = SIGUSR2;
// In the node's log, before the reason why it could not.
inline constexpr std::string_view restart_failure = "cannot restart: ";

struct DaemonOptions {
    std::string folder;
    std::optional<std::string> token, token_file, name, listen;
    Settings::Typed settings, attributes;
    bool foreground = false;
    std::optional<Handover> handover;  // if this is a restart
    int report_fd = -1;                // that on_ready writes to; a restart before then hands it over
    // Gets a line for the user, and warnings, once the node can be used.
    std::function<void(const std::string& summary, const std::vector<std::string>& warnings)> on_ready;
};

// Runs a node, and ends the process when it stops. Throws Error if it cannot start.
[[noreturn]] void run_daemon(const DaemonOptions& options);

}  // namespace grid::node
