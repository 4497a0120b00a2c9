#pragma once

#include <map>
#include <vector>

#include "base/fields.hpp"
#include "node/worker/setup.hpp"

namespace grid::node {

// What a manifest does not say of a checkpoint's folder, though a program that resumes may go by it.
// Paths are relative to that folder.
struct Likeness {
    std::map<std::string, std::pair<std::int64_t, std::int64_t>> modified;  // seconds and nanoseconds
    std::map<std::string, std::string> links;
    std::vector<std::string> gone;  // inputs that the job has deleted, moved, or replaced with links
    GRID_FIELDS(modified, links, gone)

    // Where it is in a checkpoint that has the folder under this name.
    static std::string path_for(std::string_view folder) { return std::string(folder) + ".likeness"; }

    void note_time(const std::string& root, const std::string& path);
    void note_gone(const std::string& root, const store::Manifest& inputs);

    // Before and after the checkpoint's files are placed. Neither follows a link.
    void remove_gone(const std::string& root, const store::Manifest& inputs) const;
    void apply(const std::string& root, uid_t uid, gid_t gid) const;
};

}  // namespace grid::node
