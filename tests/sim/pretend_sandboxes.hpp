#pragma once

#include <set>

#include "node/worker/sandboxes.hpp"
#include "tests/sim/memory_blob_files.hpp"
#include "tests/sim/program.hpp"

namespace grid::sim {

// A launcher and the attempts' folders. Jobs outlive the node, but not a power cut.
class PretendSandboxes final : public node::Sandboxes {
public:
    PretendSandboxes(World& world, std::string machine, std::int64_t cpus, BlobDisk& blobs,
                     std::function<void(launcher::Event)> tell_node)
        : world_(world),
          machine_(std::move(machine)),
          cpus_(cpus),
          blobs_(blobs),
          tell_node_(std::move(tell_node)) {}

    std::map<std::string, std::optional<launcher::Exit>> inherited() override;
    bool has_program(const std::string& /*path*/) override { return true; }
    void start(const node::Setup& setup) override;
    void kill(const std::string& name) override;
    void forget(const std::string& name) override;
    void prepare(const node::Setup& setup) override;
    node::Findings collect(const node::Setup& setup, store::ManifestWriter& result) override;
    std::string read_log(const std::string& name, bool errors, std::uint64_t offset,
                         std::size_t count) override;
    void remove(const std::string& name) override { folders_.erase(name); }

    void shut_down();
    void lose_power();
    bool empty() const { return jobs_.empty() && folders_.empty(); }

private:
    struct Job {
        Program program;
        std::int64_t cpus = 0;
        bool killed = false;
        std::optional<launcher::Exit> exit;
    };

    void end(const std::string& name, Millis delay, const launcher::Exit& exit);

    World& world_;
    std::string machine_;
    std::int64_t cpus_;
    MemoryBlobFiles blobs_;
    std::function<void(launcher::Event)> tell_node_;
    std::map<std::string, std::shared_ptr<Job>> jobs_;
    std::set<std::string> folders_;
};

}  // namespace grid::sim
