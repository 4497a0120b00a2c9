#pragma once

#include <random>

#include "node/daemon/hello.hpp"
#include "node/daemon/real_environment.hpp"
#include "node/view.hpp"

namespace grid::node {

// Whether this folder may act as its node: the pool lists its key, and no other copy of it has run since.
// It also answers that question for peers, and keeps the side files that the answers come from.
//
// Each start is a new Run, which peers remember. A node advertises its own only once a peer has accepted it,
// and one that looks like a clone sends nothing before then, so a clone cannot displace the original.
class Standing {
public:
    static constexpr Millis tick_period = 250ms;

    struct Handlers {
        std::function<void()> on_accepted;  // run() has changed
        std::function<void(store::Roster)> on_roster;
        std::function<void(const Error&)> on_cast_out;  // the node must stop
    };

    // `format` is what check_format() gave.
    Standing(std::string folder, const gossip::Identity& identity, std::uint32_t format, NodeLog& log);

    bool had_pool() const { return !memory_.roster.pool.empty(); }
    // Asks peers, and blocks. Call it before the node listens. Throws Error for a clone, and for a node that
    // the pool does not list, unless it has a token.
    void check(store::DiskDatabase& database, const std::optional<gossip::Token>& token);
    // After check().
    const store::Roster& roster() const { return memory_.roster; }
    bool excluded() const { return memory_.excluded.has_value(); }

    // Once the node is a member. The rest is for the loop.
    void attach(gossip::Loop& loop, RealEnvironment& environment, const View& view,
                const std::string& address, Handlers handlers);
    void tick();
    void note_mail() { has_mail_ = true; }
    // Nothing if the message is no hello of this pool.
    std::optional<std::string> answer(const gossip::PublicKey& key, std::string_view message);
    // To advertise.
    Run run() const { return claim_.accepted && lineage_saved_ ? claim_.run : Run{}; }
    // The pool that the node started with is on disk, as far as the disk allows.
    bool settled() const { return settled_; }
    // Before the node stops or restarts. Starts to save what it has just learnt; true once that is done.
    bool wind_up();

private:
    std::vector<gossip::Contact> contacts(bool voters_first);
    std::string address_of(NodeId node) const;
    Hello hello() const { return {memory_.roster.pool, RosterMark::of(memory_.roster)}; }
    Hearing ask_at_start(const std::optional<gossip::Token>& token);
    void begin_run(Run latest);
    void ask_again(bool with_search);
    bool is_time_to_search(bool hears_a_peer);
    void note_run(NodeId node, Run run);
    void on_hearing(const Hearing& hearing);
    void use_addresses(const std::map<NodeId, std::string>& moved);
    bool can_spare(NodeId node) const;
    void observe();
    void save();
    Error shut_out(RosterMark by);
    Error twin_runs(const std::string& address) const;
    Error copy_has_run() const;

    std::string folder_, state_folder_;
    gossip::Identity identity_;
    NodeId self_;
    std::uint32_t format_;
    NodeLog& log_;
    std::mt19937_64 random_{random_seed()};

    std::optional<Lineage> lineage_;  // nothing if it was damaged
    PoolMemory memory_;
    Claim claim_;
    std::set<std::string> own_addresses_;  // where a twin would be
    std::map<NodeId, std::string> moved_;  // as peers said at the start
    std::map<NodeId, std::string> told_;   // by each peer in its latest run
    std::map<NodeId, std::string> found_;  // on the local network, and proved
    bool has_mail_ = false;
    Millis mail_at_{};
    Millis anchored_at_{}, searched_at_{};
    bool lineage_saved_ = false, memory_saved_ = true, settled_ = false;
    bool asking_ = false, saving_ = false, heard_ = false, is_copy_ = false;
    Run announced_;
    Millis asked_at_{}, in_touch_at_{}, next_save_{};

    gossip::Loop* loop_ = nullptr;
    RealEnvironment* environment_ = nullptr;
    const View* view_ = nullptr;
    Handlers handlers_;
    std::mutex save_mutex_;
    ThreadPool threads_{2};  // one asks, one saves
};

}  // namespace grid::node
