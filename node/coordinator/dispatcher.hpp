#pragma once

#include <deque>

#include "node/context.hpp"
#include "node/coordinator/batches.hpp"
#include "node/coordinator/decisions.hpp"
#include "node/coordinator/obstacles.hpp"
#include "node/worker/messages.hpp"
#include "store/queue/entry.hpp"

namespace grid::node {

// How long an attempt outlives its machine's silence: a blip must not discard a day's work.
Millis stretched_lease(Millis lease, Millis run_time);

// The coordinator's side of the workers: their attempts and leases, and what the scheduler may use.
class Dispatcher {
public:
    // Rebuilds its picture from the state. Every lease starts afresh.
    Dispatcher(Context& context, const store::Table& state, Batches& batches, Decisions& decisions);

    void on_report(NodeId from, Report report);
    void on_peer(NodeId node);
    void tick();

    // The urgent commands of the next entry: what workers reported, then what runs next.
    std::vector<store::Command> decide();
    void applied(const store::Entry& entry, const store::Applied& applied);
    void send_orders();

    Scheduler& scheduler() { return scheduler_; }
    api::NodeStatus status_of(NodeId node) const;

private:
    struct Active {
        std::uint32_t number = 0;
        store::Placement placement;
        bool ahead = false;
        std::optional<Millis> started_at;
        std::optional<Millis> missed_since;     // from its worker's renewals
        Millis promised_until = Millis::min();  // by a Confirmation
        bool ending = false;                    // its last command is on the way
        bool freed = false;                     // the scheduler has its resources back
    };
    struct Worker {
        Millis heard_at{};
        bool reporting = false;  // to this coordinator, lately

        Millis rests_until = Millis::min();
        std::uint32_t faults = 0;  // in a row
        std::string fault;
        std::set<store::JobId> jobs;
    };
    struct Unsent {
        std::vector<store::JobId> assigned;
        std::vector<store::AttemptId> over;
        std::optional<Confirmation> confirmed;
    };

    void load(store::BatchId id);
    void add_batch(store::BatchId id);

    Worker& worker(NodeId node);
    Active* active_on(NodeId node, store::AttemptId id);
    void note_start(NodeId from, store::AttemptId id);
    void note_ending(NodeId from, Ending ending);
    void renew(NodeId from, const Report& report);
    void confirm(NodeId node, Confirmation confirmation);
    void resend(NodeId node, store::JobId job);
    void end_cooling();
    void excuse_silence(Millis stall);
    void expire_leases(NodeId node, Worker& worker);
    void free_resources(Active& active);
    void on_event(const store::Event& event);
    Assignment assignment_of(store::JobId job, const Active& active);

    Context& context_;
    const store::Table& state_;
    store::Queue queue_;
    Batches& batches_;
    Decisions& decisions_;
    Scheduler scheduler_;
    Obstacles obstacles_;
    std::map<store::JobId, Active> active_;
    std::map<NodeId, Worker> workers_;

    std::deque<store::Command> reported_;  // at most two for each active attempt
    std::map<NodeId, Unsent> unsent_;
    // Jobs that their owners stopped, and when their last attempts will be frozen at the latest.
    std::map<store::JobId, Millis> cooling_;
    Millis next_check_{}, next_rematch_{};
};

}  // namespace grid::node
