#pragma once

#include <string>

#include "base/file.hpp"

namespace grid::cli {

// Hidden files in one folder, to be renamed once they are whole. Those that are left are removed, also when
// a signal ends the process. Only one of these may exist at a time.
class Drafts {
public:
    // Throws Error.
    explicit Drafts(std::string folder);
    Drafts(const Drafts&) = delete;
    ~Drafts();

    struct Draft {
        std::string name;  // in the folder
        Fd file;
    };
    // The umask applies. Throws Error.
    Draft create(mode_t mode);
    // Removes those that have not been renamed.
    static void clear();

    const Fd& folder() const { return folder_; }

private:
    std::string path_;
    Fd folder_;
};

}  // namespace grid::cli
