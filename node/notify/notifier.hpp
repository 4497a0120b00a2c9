#pragma once

#include "node/context.hpp"
#include "node/notify/notices.hpp"
#include "store/queue/queue.hpp"

namespace grid::node {

// Runs the pool's `notify` command while this node coordinates, and tells the other copies of the log how
// far it has come, so that any of them can go on from there.
class Notifier {
public:
    using StatusOf = std::function<api::NodeStatus(NodeId)>;

    Notifier(Context& context, const store::Table& state);

    // On the coordinator only.
    void tick(const StatusOf& status_of);
    // From the log, so only on a node with a copy of it.
    void on_roster();
    void forget();

private:
    struct Progress {
        static constexpr std::string_view kind = "notices";
        store::EventNumber read = 0;
        Notices notices;
        GRID_FIELDS(read, notices)
    };

    void begin();
    void read_events();
    void look_at_machines(const StatusOf& status_of);
    void look_at_voters();
    void call(const Notice& notice);
    void share();
    void save();

    Context& context_;
    const store::Table& state_;
    std::optional<Progress> progress_;  // while the command is set
    std::string saved_;
    std::map<store::BatchId, store::EventNumber> ended_;  // told of, though events up to that one are unread
    NodeId last_looked_at_ = no_node;
    Millis ticked_at_{}, next_share_{}, next_count_{};
    bool calling_ = false;
    std::uint64_t replacements_ = 0;  // of progress_
};

}  // namespace grid::node
