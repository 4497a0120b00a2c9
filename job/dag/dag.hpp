#pragma once

// HTCondor's DAG files.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "base/fields.hpp"

namespace grid::job::dag {

inline constexpr std::size_t max_file_bytes = 64 << 20, max_nodes = 100'000, max_edges = 5'000'000;

struct Node {
    std::string name, file;
    std::string folder;  // for its file, its scripts and its job; as written
    bool is_dag = false;
    bool noop = false;
    bool done = false;
    std::vector<std::string> first, appended;  // lines for its submit file
    std::vector<std::string> pre, post;        // a program and its arguments
    std::uint32_t retries = 0;
    std::optional<int> unless_exit;
    std::int64_t priority = 0;
    std::vector<std::size_t> children;
    GRID_FIELDS(name, file, folder, is_dag, noop, done, first, appended, pre, post, retries, unless_exit,
                priority, children)
};

struct Dag {
    std::vector<Node> nodes;
    GRID_FIELDS(nodes)
};

// `name` is the file's, for messages. Throws Error, which names the file, the line and the cure.
Dag read_dag(std::string_view text, const std::string& name);

// The nodes that a rescue file marks as done. Throws Error.
std::vector<std::string> read_rescue(std::string_view text, const std::string& name);

}  // namespace grid::job::dag
