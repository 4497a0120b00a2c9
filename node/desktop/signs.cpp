#include "node/desktop/signs.hpp"

#include <linux/input-event-codes.h>
#include <sys/stat.h>
#include <sys/times.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace grid::node {
namespace {

namespace fs = std::filesystem;

constexpr Millis load_window = 30s;
constexpr std::uint64_t most_memory_kept_kb = 2 * gib / kib;

// What cannot be listed has no entries.
template <class Visit>
void each_entry(const std::string& folder, const Visit& visit) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
         entry.increment(error))
        visit(entry->path());
}

bool has_line(const fs::path& path, std::string_view wanted) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        if (line == wanted) return true;
    }
    return false;
}

}  // namespace

std::string TerminalWatch::look() {
    constexpr int consoles = 12;  // one for each function key
    std::map<std::string, std::time_t> now;
    std::string typed_on;
    const auto look_at = [&](const std::string& path) {
        struct stat status {};
        if (stat(path.c_str(), &status) != 0) return;
        now[path] = status.st_atime;
        const auto before = read_at_.find(path);
        if (before != read_at_.end() && before->second != status.st_atime)
            typed_on = path.substr(devices_.size() + 1);
    };
    for (int console = 1; console <= consoles; ++console)
        look_at(devices_ + "/tty" + std::to_string(console));
    each_entry(devices_ + "/pts", [&](const fs::path& path) {
        if (path.filename() != "ptmx") look_at(path);
    });
    read_at_ = std::move(now);
    return typed_on;
}

double LoadWatch::look(Millis now) {
    std::string label;
    double user_ticks = 0;
    std::ifstream("/proc/stat") >> label >> user_ticks;
    tms own{};
    times(&own);
    seconds_used_.emplace_back(
        now, (user_ticks - static_cast<double>(own.tms_utime)) / static_cast<double>(sysconf(_SC_CLK_TCK)));
    while (now - seconds_used_.front().first > load_window) seconds_used_.pop_front();
    return (seconds_used_.back().second - seconds_used_.front().second) /
           std::chrono::duration<double>(load_window).count();
}

// Under a tenth is available, and under 2 GiB.
bool is_short_of_memory() {
    std::uint64_t total_kb = 0;
    std::ifstream file("/proc/meminfo");
    std::string name, unit;
    for (std::uint64_t kb = 0; file >> name >> kb >> unit;) {
        if (name == "MemTotal:") total_kb = kb;
        if (name == "MemAvailable:") return kb < std::min(total_kb / 10, most_memory_kept_kb);
    }
    return false;
}

bool has_seat_and_keyboard() {
    bool seat = false, keyboard = false;
    each_entry("/run/systemd/seats",
               [&](const fs::path& path) { seat = seat || has_line(path, "CAN_GRAPHICAL=1"); });
    if (!seat) return false;
    // A power button has keys too, but they do not repeat.
    each_entry("/sys/class/input", [&](const fs::path& path) {
        unsigned long kinds = 0;
        std::ifstream(path / "capabilities/ev") >> std::hex >> kinds;
        keyboard = keyboard || (kinds >> EV_REP & 1U) != 0;
    });
    return keyboard;
}

bool has_slept() {
    // Only the first of these clocks counts through suspend. In this order, a delay between them hides
    // nothing.
    const Millis since_boot = steady_now();
    const auto awake = std::chrono::steady_clock::now().time_since_epoch();
    return since_boot - awake > 1s;
}

}  // namespace grid::node
