#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "node/home/folders.hpp"

namespace grid::node {

// Folders on this machine: one helper process for each user, running as that user. A helper ends with the
// node.
class Helpers final : public Folders {
public:
    // The running program is started again with this as argv[1], and is to call serve().
    static constexpr std::string_view command = "__deliver";
    static int serve();

    std::vector<std::uint64_t> apply(User user, const std::vector<Step>& steps) override;

private:
    struct Helper;

    std::mutex mutex_;
    std::map<User, std::shared_ptr<Helper>> helpers_;
};

}  // namespace grid::node
