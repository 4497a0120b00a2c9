#pragma once

#include <list>

#include "node/api/wire.hpp"
#include "node/node.hpp"
#include "tests/sim/memory_database.hpp"
#include "tests/sim/memory_folders.hpp"
#include "tests/sim/pretend_sandboxes.hpp"

namespace grid::sim {

// A pretend computer, which drives a real node as the daemon does.
class Machine final : public node::Environment {
public:
    struct Parts {
        std::string name;
        std::int64_t cpus = 0;
        std::function<void(NodeId from, NodeId to, std::string message)> send;
        std::function<void(Machine&)> after_turn;
    };
    // The code with which a request fails if the node is not there to answer it.
    static constexpr const char* node_lost = "node_lost";

    Machine(World& world, Parts parts);
    ~Machine() override;

    const std::string& name() const { return parts_.name; }
    std::string address() const;
    const gossip::PublicKey& key() const { return key_; }
    NodeId id() const { return gossip::id_of(key_); }
    bool up() const { return node_ != nullptr; }
    bool serving() const { return up() && node_->has_pool(); }
    node::Node& node() { return *node_; }

    // Each does nothing if it makes no sense now.
    void start();
    void crash();
    void cut_power();
    void leave();
    void pause(Millis duration);
    void skip_wall_clock(Millis jump) { wall_offset_ += jump; }

    // Runs on the node's loop, unless this run of the node ends first.
    void post(Millis delay, std::function<void()> action);
    void receive(NodeId from, const std::shared_ptr<const std::string>& message);

    // A request to the API, from a user who is an administrator.
    template <class Request>
    void ask(const Request& request, node::Then<typename Request::Reply> then) {
        ask(api::encode_request(request), node::or_fail(then, [then](const std::string& reply) {
                then(api::decode_reply<typename Request::Reply>(reply));
            }));
    }
    std::size_t unanswered() const { return clients_.size(); }

    BlobDisk& blob_disk() { return blob_disk_; }
    MemoryDatabase& database() override { return database_; }
    PretendSandboxes& sandboxes() override { return sandboxes_; }
    MemoryFolders& folders() override { return folders_; }

private:
    Millis now() override { return world_.now() + clock_offset_; }
    Millis wall() override { return world_.now() + wall_offset_; }
    void log(const std::string& line) override;
    std::string random_secret() override { return fmt::format("{:016x}", world_.random()); }
    void send(NodeId to, gossip::Lane lane, std::string message) override;
    void set_peers(const std::vector<gossip::Contact>& peers) override;
    void set_address(NodeId /*peer*/, const std::string& /*address*/) override {}
    void run(node::Threads threads, std::function<void()> work, std::function<void()> done) override;
    store::BlobFiles& blob_files() override { return blob_files_.back(); }

    void ask(std::string request, node::Then<std::string> then);
    void answer(std::uint64_t client, const Result<std::string>& reply);
    void tick();
    void end_turn();
    void shut_down();
    void stop();
    Millis disk_delay();

    World& world_;
    Parts parts_;
    gossip::PublicKey key_{};
    Millis clock_offset_, wall_offset_;
    Millis slowest_disk_;

    BlobDisk blob_disk_;
    std::list<MemoryBlobFiles> blob_files_;  // one for each run: its handles may be let go after it ends
    MemoryDatabase database_;
    PretendSandboxes sandboxes_;
    MemoryFolders folders_;

    struct Run {
        std::set<NodeId> peers;
        Millis paused_until{};
        std::optional<Millis> leave_by;
        bool turn_due = false;
        bool flush_due = false;
    };
    Run run_;
    std::uint64_t stops_ = 0;
    std::map<std::uint64_t, node::Then<std::string>> clients_;
    std::uint64_t last_client_ = 0;
    std::unique_ptr<node::Node> node_;
};

}  // namespace grid::sim
