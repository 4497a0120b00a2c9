#pragma once

#include <map>
#include <mutex>

#include "base/file.hpp"
#include "base/units.hpp"

namespace grid::node {

// node.log, and the two files before it. It never fails: there would be nowhere to say so.
class NodeLog {
public:
    enum class Stderr : std::uint8_t {
        untouched,
        echoed,    // gets a copy of each line
        captured,  // goes to the file, for the last words of a crash
    };
    static constexpr std::uint64_t default_limit = 8 * mib;
    // Within one period a line is written this often, and then only counted.
    static constexpr std::size_t max_repeats = 5;
    static constexpr Millis flood_period = 10s;

    NodeLog(std::string path, Stderr use, std::uint64_t limit = default_limit);

    void write(const std::string& line);
    // Call once in each flood_period, and before the process ends.
    void sum_up_repeats();

private:
    void open();
    void append(const std::string& line);

    std::string path_;
    Stderr stderr_;
    std::uint64_t limit_;
    std::mutex mutex_;
    Fd file_;
    std::map<std::string, std::size_t> recent_;
};

}  // namespace grid::node
