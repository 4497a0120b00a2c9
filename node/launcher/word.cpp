#include "node/launcher/word.hpp"

#include <bit>
#include <csignal>

namespace grid::launcher {
namespace {

std::int64_t value_of(RunUntil word) { return word.time.count(); }
std::int64_t value_of(Paused word) { return word.paused ? 1 : 0; }
std::int64_t value_of(Dismissal word) {
    return (word.grace.count() * 2 + (word.save ? 1 : 0)) * NSIG + word.signal;
}

}  // namespace

void send_word(pid_t init, const Word& word) {
    const std::int64_t value = std::visit([](auto held) { return value_of(held); }, word);
    sigqueue(init, SIGRTMIN + static_cast<int>(word.index()), std::bit_cast<sigval>(value));
}

std::optional<Word> word_in(const signalfd_siginfo& signal) {
    // A sender outside the namespace has no pid in it.
    if (signal.ssi_code != SI_QUEUE || signal.ssi_pid != 0) return std::nullopt;
    const auto value = static_cast<std::int64_t>(signal.ssi_ptr);
    switch (static_cast<int>(signal.ssi_signo) - SIGRTMIN) {
        case 0: return RunUntil{Millis(value)};
        case 1: return Paused{value != 0};
        case 2:
            return Dismissal{static_cast<int>(value % NSIG), Millis(value / NSIG / 2), value / NSIG % 2 != 0};
        default: return std::nullopt;
    }
}

}  // namespace grid::launcher
