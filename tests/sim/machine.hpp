#pragma once

#include <list>

#include "node/api/wire.hpp"
#include "node/node.hpp"
#include "node/notify/hook.hpp"
#include "node/sessions/passage.hpp"
#include "tests/sim/memory_database.hpp"
#include "tests/sim/memory_folders.hpp"
#include "tests/sim/pretend_sandboxes.hpp"
#include "tests/sim/state_watch.hpp"

namespace grid::sim {

// A pretend computer, which drives a real node as the daemon does.
class Machine final : public node::Environment {
public:
    struct Surroundings {
        std::function<void(Machine& from, NodeId to, const std::string& address, std::string message)> send;
        std::function<void(Machine&)> after_turn;
        std::function<void(Machine&, const std::string& line)> log;
    };
    // The code with which a request fails if the node is not there to answer it.
    static constexpr const char* node_lost = "node_lost";

    Machine(World& world, std::size_t number, Hardware hardware, Surroundings surroundings);
    ~Machine() override;

    const std::string& name() const { return name_; }
    const std::string& address() const { return address_; }
    const Hardware& hardware() const { return hardware_; }
    const gossip::PublicKey& key() const { return key_; }
    NodeId id() const { return id_; }
    bool up() const { return node_ != nullptr; }
    bool serving() const { return up() && node_->has_pool(); }
    node::Node& node() { return *node_; }
    // The one that it has or would start with; null if it has yet to join.
    const store::Roster* roster() const;

    // Each does nothing if it makes no sense now.
    void start();
    void crash();
    void cut_power();
    void leave();
    // Of the node alone, as by SIGSTOP.
    void pause(Millis duration);
    // Of the whole machine. Its steady clock counts on.
    void suspend(Millis duration);
    void skip_wall_clock(Millis jump) { wall_offset_ += jump; }
    // A node whose disk has stalled is restarted once there is room.
    void set_disk(node::DiskState state);
    void set_presence(const node::Presence& presence);
    // It cannot be started any more.
    void scrap() { scrapped_ = true; }
    bool scrapped() const { return scrapped_; }

    // These leave the node down.
    void rename();
    void change_address();
    void wipe();
    void lose_writes();
    void damage_database();
    // How often its node has lost records that it had flushed.
    std::uint64_t lapses() const { return lapses_; }

    // Runs on the node's loop, unless this run of the node ends first.
    void post(Millis delay, std::function<void()> action);
    void receive(NodeId from, const std::string& message);
    // It has been paused or suspended since then.
    bool stood_still_since(Millis time) const { return run_.paused_until > time; }

    // A request to the API, from a user who is an administrator.
    template <class Request>
    void ask(const Request& request, node::Then<typename Request::Reply> then) {
        ask(api::encode_request(request), node::or_fail(then, [then](const std::string& reply) {
                then(api::decode_reply<typename Request::Reply>(reply));
            }));
    }
    std::size_t unanswered() const { return clients_.size(); }

    BlobDisk& blob_disk() { return blob_disk_; }
    StateWatch& state_watch() { return state_watch_; }
    MemoryDatabase& database() override { return database_; }
    PretendSandboxes& sandboxes() override { return sandboxes_; }
    MemoryFolders& folders() override { return folders_; }

private:
    Millis now() override { return clock_offset_ + world_.now() * (1000 + drift_per_mille_) / 1000; }
    Millis wall() override { return world_.now() + wall_offset_; }
    void log(const std::string& line) override { surroundings_.log(*this, line); }
    std::string random_secret() override { return fmt::format("{:016x}", world_.random()); }
    void send(NodeId to, gossip::Lane lane, std::string message) override;
    void set_peers(const std::vector<gossip::Contact>& peers) override;
    void set_address(NodeId peer, const std::string& address) override;
    void run(node::Threads threads, std::function<void()> work, std::function<void()> done) override;
    store::BlobFiles& blob_files() override { return blob_files_.back(); }
    std::unique_ptr<node::Passage> enter(const std::string& /*attempt*/, const launcher::Visit& /*visit*/,
                                         std::function<void()> /*on_news*/) override {
        throw Error{"a pretend job has no inside", ""};
    }
    node::ImageTools& image_tools() override { throw Error{"the simulator has no images", ""}; }
    void run_hook(const node::Hook& hook) override { log("notifies: " + hook.input); }

    void make_folder();
    void ask(std::string request, node::Then<std::string> then);
    void answer(std::uint64_t client, const Result<std::string>& reply);
    void begin_turn();
    void tick();
    void end_turn();
    void shut_down();
    void stop();
    Millis disk_delay();

    World& world_;
    Hardware hardware_;
    Surroundings surroundings_;
    std::size_t number_, renames_ = 0, moves_ = 0;
    std::string name_, address_;
    Millis clock_offset_, wall_offset_;
    std::int64_t drift_per_mille_;
    Millis slowest_disk_;
    node::DiskState disk_ = node::DiskState::sound;
    Millis suspended_until_{};
    bool scrapped_ = false;
    std::optional<node::Presence> presence_;

    // The node's folder.
    gossip::PublicKey key_{};
    NodeId id_ = no_node;
    std::optional<store::Roster> roster_file_;
    std::uint64_t lapses_ = 0;
    BlobDisk blob_disk_;
    std::list<MemoryBlobFiles> blob_files_;  // one for each run: its handles may be let go after it ends
    MemoryDatabase database_;
    StateWatch state_watch_;
    PretendSandboxes sandboxes_;
    MemoryFolders folders_;

    struct Peer {
        std::string listed_at, address;
    };
    struct Run {
        std::map<NodeId, Peer> peers;
        Millis paused_until{};
        std::optional<Millis> leave_by;
        node::DiskState reported_disk = node::DiskState::sound;
        bool stalled = false;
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
