#pragma once

#include <deque>

#include "node/transfer/keeper.hpp"
#include "node/worker/sandboxes.hpp"

namespace grid::node {

// Takes this machine's attempts from their assignment to a result that has its copies.
class Worker {
public:
    Worker(Context& context, BlobCache& cache, Transfer& transfer, Keeper& keeper);

    void set_capacity(const job::Resources& capacity) { capacity_ = capacity; }
    void on_launcher(const launcher::Event& event);
    void renew_now() { next_renewal_ = Millis::min(); }
    void tick();
    void end_turn();

    // Gives back every attempt that has not ended, and any that come later.
    void leave();
    // The log has the last word on all its attempts.
    bool settled() const;

private:
    enum class Stage : std::uint8_t { fetching, preparing, queued, running, collecting, ended };
    struct Task {
        Assignment assignment;
        Stage stage = Stage::fetching;
        std::shared_ptr<const Setup> setup;
        Millis queued_at{};
        bool started = false;
        bool adopted = false;  // from an earlier run of the node
        std::optional<launcher::Exit> exit;
        std::optional<Ending> ending;  // told to the coordinator until it says `over`
        bool over = false;             // it only remains to clean up
    };
    using TaskPtr = std::shared_ptr<Task>;

    void on_orders(Orders orders);
    void accept(Assignment assignment);
    void fetch(const TaskPtr& task);
    void prepare(const TaskPtr& task);
    void start_what_fits();
    void on_exit(const TaskPtr& task);
    void collect(const TaskPtr& task);
    void end(const TaskPtr& task, Ending ending);
    void fail(const TaskPtr& task, const Error& error, store::HoldCode code);
    void give_back(const TaskPtr& task, std::string reason);
    void drop(store::AttemptId id);
    void stop(const TaskPtr& task);
    void clean_up(store::AttemptId id);
    void renew();
    void read_log(ReadLog request, Millis until, const Then<ReadLog::Reply>& then);

    Context& context_;
    Sandboxes& sandboxes_;
    BlobCache& cache_;
    Transfer& transfer_;
    Keeper& keeper_;
    job::Resources capacity_, used_;
    std::map<store::AttemptId, TaskPtr> tasks_;
    std::deque<TaskPtr> queued_;
    std::map<store::AttemptId, std::optional<launcher::Exit>> unclaimed_;
    std::set<store::AttemptId> uncounted_;  // inherited and running, on resources that are not in used_
    std::set<store::AttemptId> dropped_;    // lately, so that a late repeat of an order starts nothing
    std::deque<store::AttemptId> dropped_order_;
    Report unsent_;
    Millis next_renewal_ = Millis::min();
    bool leaving_ = false;
};

}  // namespace grid::node
