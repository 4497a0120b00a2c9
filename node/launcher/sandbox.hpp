#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "base/error.hpp"
#include "node/launcher/launch.hpp"

namespace grid::launcher {

// Gives the calling process the job's view of the files, its user and its limits, for good. The process is
// the first of a new pid namespace and, if `rootless`, of a new user namespace. Throws Error.
// `while_privileged` runs once the mounts are made.
void enter_sandbox(const Launch& launch, bool rootless, const std::function<void()>& while_privileged);

// Like os_error, with the cure for a machine that forbids sandboxes.
Error sandbox_error(std::string_view action);

// Throws that if a system call has failed.
void check_call(long result, std::string_view action, std::string_view path = {});

// By name alone: no link is followed.
bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace grid::launcher
