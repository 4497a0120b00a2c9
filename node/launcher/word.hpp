#pragma once

// What the launcher tells an init that runs. These are queued signals, so a job costs it no descriptor.

#include <sys/signalfd.h>

#include <variant>

#include "node/launcher/launch.hpp"

namespace grid::launcher {

// If it is lost, the job only freezes early.
struct RunUntil {
    Millis time{};
};
struct Paused {
    bool paused = false;
};
using Word = std::variant<RunUntil, Paused, Dismissal>;

void send_word(pid_t init, const Word& word);
// Empty unless the signal came from send_word.
std::optional<Word> word_in(const signalfd_siginfo& signal);

}  // namespace grid::launcher
