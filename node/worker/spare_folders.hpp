#pragma once

#include <sys/types.h>

#include <deque>
#include <mutex>
#include <string>

namespace grid::node {

// Making and removing an attempt's folders is a quarter of a short job's cost. So emptied ones are kept for
// the next jobs of the same user. Any thread may call; the functions block.
class SpareFolders {
public:
    // Removes what an earlier run left there. Throws Error.
    explicit SpareFolders(std::string place);

    // Makes `folder` as launcher::prepare_folder does. Throws Error.
    void prepare(const std::string& folder, uid_t uid, gid_t gid);
    // Takes away that of an attempt with no process or reader left. Gives where it is now, or else nothing.
    std::string withdraw(const std::string& folder);
    // Empties and keeps one that was withdrawn, or removes it. Throws Error.
    void keep(const std::string& withdrawn);

private:
    struct Spare {
        std::string path;
        uid_t uid;
        gid_t gid;
    };

    std::string place_;
    std::mutex mutex_;
    std::deque<Spare> spares_;  // oldest first
    std::uint64_t serial_ = 0;
};

}  // namespace grid::node
