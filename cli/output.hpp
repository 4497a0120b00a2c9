#pragma once

// Data goes to stdout; everything else goes to stderr.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace grid::cli {

inline constexpr int exit_failed = 1;
inline constexpr int exit_usage = 2;
inline constexpr int exit_unavailable = 3;
inline constexpr int exit_timeout = 124;
inline constexpr int exit_signal = 128;  // plus the signal's number

// To stdout, buffered. Both throw Error if it cannot be written.
void print(std::string_view text);
void flush_output();

// One line to stderr, after "grid: ". Control characters are shown, not obeyed.
void say(std::string_view text);
// Keeps a line at the foot of stderr, which must be a terminal, until the next message. Empty removes it.
void show_status(std::string_view line);
// How many messages have been written.
std::uint64_t messages_said();
// Says nothing if `text` is empty.
void warn(std::string_view text);
// For a reply's warning, which each page repeats: only the first is shown.
void warn_if_stale(std::string_view warning);
// Prints the message and the cure, and returns the exit status that the error's code calls for.
int report(const Error& error);

Error usage_error(std::string message, std::string cure);

// "1 job", "2 jobs".
std::string counted(std::uint64_t count, std::string_view noun);

}  // namespace grid::cli
