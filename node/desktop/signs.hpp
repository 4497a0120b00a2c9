#pragma once

// The signs of an owner that must be polled for. Each look takes some microseconds.

#include <deque>
#include <map>
#include <string>

#include "base/units.hpp"

namespace grid::node {

// The kernel notes when a terminal was last read from, to within eight seconds.
class TerminalWatch {
public:
    explicit TerminalWatch(std::string devices) : devices_(std::move(devices)) {}
    // The name of one that has been typed on since the last look; or empty.
    std::string look();

private:
    std::string devices_;
    std::map<std::string, std::time_t> read_at_;
};

class LoadWatch {
public:
    // The cores that other programs have kept busy for the last half minute. Niced ones, such as jobs, do not
    // count.
    double look(Millis now);

private:
    std::deque<std::pair<Millis, double>> seconds_used_;
};

bool is_short_of_memory();
bool has_seat_and_keyboard();
bool has_slept();

}  // namespace grid::node
