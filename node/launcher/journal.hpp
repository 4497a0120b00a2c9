#pragma once

#include <optional>
#include <string>

#include "base/file.hpp"
#include "node/launcher/client.hpp"

namespace grid::launcher {

// The jobs that the node has not forgotten, kept in a file for the next launcher. Nothing is flushed to
// disk, and nor are the jobs' files, so after a reboot every job in it counts as lost.
class Journal {
public:
    // Jobs that the file shows running died with their launcher, and get an Exit that says so.
    explicit Journal(std::string path);

    const Jobs& jobs() const { return jobs_; }
    void started(const std::string& name);
    void exited(const std::string& name, const Exit& exit);
    void forget(const std::string& name);

    // Writes the changes since the last call. On a full disk jobs go on, and a later call catches up.
    void save();
    bool is_saved() const { return file_ && unsaved_.empty(); }

private:
    struct Record;
    void load();
    void apply(const Record& record);
    void add(const Record& record);
    void rewrite();
    std::string temporary() const { return path_ + ".new"; }

    std::string path_;
    std::string boot_id_;
    Jobs jobs_;
    Fd file_;  // closed while the file is out of date
    std::string unsaved_;
    std::size_t records_ = 0;
};

}  // namespace grid::launcher
