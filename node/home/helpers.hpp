#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/process.hpp"
#include "node/home/folders.hpp"

namespace grid::node {

// Folders on this machine: one helper process for each user, running as that user. A helper ends with the
// node.
class Helpers final : public Folders {
public:
    // The running program is started again with this as argv[1], and is to call serve().
    static constexpr std::string_view command = "__deliver";
    static int serve();
    // With this, it is to call adopt_dag(), and to exit with 0 only once the DAG needs no more.
    static constexpr std::string_view dag_command = "__dag";
    // Becomes the user, sets GRID_DIR, and returns the DAG's batch. The process then ends with its node.
    static std::uint64_t adopt_dag();

    explicit Helpers(std::string node_folder) : node_folder_(std::move(node_folder)) {}

    std::vector<std::uint64_t> apply(User user, const std::vector<Step>& steps) override;
    bool tend_dag(User user, std::uint64_t batch) override;

private:
    struct Helper;

    std::string node_folder_;
    std::map<std::uint64_t, Child> dags_;
    std::mutex mutex_;
    std::map<User, std::shared_ptr<Helper>> helpers_;
};

}  // namespace grid::node
