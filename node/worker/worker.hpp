#pragma once

#include <deque>

#include "job/fencing.hpp"
#include "node/desktop/presence.hpp"
#include "node/gang/muster.hpp"
#include "node/gpus/cards.hpp"
#include "node/health/job_scripts.hpp"
#include "node/images/unpacker.hpp"
#include "node/transfer/keeper.hpp"
#include "node/worker/sandboxes.hpp"

namespace grid::node {

// Takes this machine's attempts from their assignment to a result that has its copies.
class Worker {
public:
    Worker(Context& context, BlobCache& cache, Transfer& transfer, Keeper& keeper, Health& health);

    void set_capacity(const job::Resources& capacity) { capacity_ = capacity; }
    void on_launcher(const launcher::Event& event);
    void on_gpus(GpuSurvey survey);
    // Only on a desktop whose owner is watched.
    void on_owner(Presence presence);
    // A limited member sees only the attempts of its own users.
    bool may_see(NodeId peer, store::AttemptId id) const;
    // Where `grid exec HOST` leads from this machine's member of a gang. Throws Error.
    NodeId fellow_of(store::AttemptId id, const std::string& host) const;
    bool is_fellow(NodeId peer, store::AttemptId id) const;
    void restart_gang(store::AttemptId id);
    // Answers what such a member asks at its hatch.
    std::function<void(store::AttemptId, std::string_view request, std::function<void(std::string)> reply)>
        on_hatch;
    // By their UUIDs.
    std::set<std::string> cards_in_use() const;
    void renew_now() { next_renewal_ = Millis::min(); }
    // The new log may order again what the old one had done with.
    void on_new_epoch();
    void tick();
    void end_turn();

    // Gives back every attempt that has not ended, and any that come later.
    void leave();
    // The log has the last word on all its attempts, and their logs.
    bool settled() const;

private:
    // It is `in_script` for its prolog, and for its epilog if it was never launched. Only the member of a
    // gang is ever `mustering`, before its start, or `awaiting` the others after its exit.
    enum class Stage : std::uint8_t {
        fetching,
        preparing,
        queued,
        in_script,
        mustering,
        running,
        awaiting,
        collecting,
        ended
    };
    struct Fence {
        Millis ordered_at{};               // when the assignment last came
        Millis run_until = Millis::min();  // by the latest Confirmation
    };
    // Why its processes are to end.
    enum class Parting : std::uint8_t { removal, hold, eviction, haste };
    struct Saving {
        std::uint32_t serial = 0;
        std::set<std::string> filled;  // the files of its last checkpoint that are not empty
        store::Resumption resumption;
        std::string note;     // for its next checkpoint
        bool wanted = false;  // once its processes have ended
        bool asked_for_inputs = false;
        launcher::Exit before;  // the sums of the runs that ended for a checkpoint

        // For checkpoint_interval.
        enum class Step : std::uint8_t { waiting, probing, freezing, copying } step = Step::waiting;
        Millis due{}, probe_due{};
        std::set<std::string> kept_open;  // at the last probe
    };
    // What a member of a gang must know again after a restart of its node.
    struct SeatRecord {
        Seat seat;
        std::uint32_t rank = 0, round = 0;
        std::vector<Seat> seats;  // with which it starts in that round
        bool dismissed = false;   // by the first member
        GRID_FIELDS(seat, rank, round, seats, dismissed)
    };
    struct Member {
        SeatRecord record;
        MemberNote note;
        Berth berth;
        std::shared_ptr<void> hatch;
        store::Blobs blobs;  // of its contribution
        Millis joined_at{}, next_note{};
        // The first member's.
        std::optional<Muster> muster;
        std::optional<Millis> gathering_since;
    };
    struct Collected {
        store::NewFiles files;
        Findings findings;
    };
    struct Gathering;
    struct Task {
        Assignment assignment;
        Stage stage = Stage::fetching;
        std::shared_ptr<Setup> setup;
        Millis queued_at{};
        bool started = false;
        bool adopted = false;  // from an earlier run of the node
        std::optional<launcher::Exit> exit;
        std::optional<Ending> ending;  // told to the coordinator until it says `over`
        // The report starts the replacement, so a fenced job must be dead first, and an epilog must have run.
        bool ending_waits = false;
        bool over = false;  // it only remains to clean up
        bool folder_removed = false;
        std::optional<Fence> fence;
        std::optional<Gauge> gauge;
        bool logs_wanted = false;  // it is over, and the log has neither an outcome nor its logs
        bool trimmed = false;
        int chores = 0;         // under way in its folder
        bool admitted = false;  // it has its room, and has not been launched
        bool in_epilog = false;
        CardMeter meter;
        Parting parting = Parting::removal;
        std::optional<Ending> eviction;  // its ending, once its files are saved
        Saving saving;
        Millis frozen_for{};  // for the owner, until the present spell
        std::optional<Member> member;

        std::uint32_t next_serial();
        bool goes_on() const { return !over && !ending && !eviction; }
        bool may_have_logs() const { return started || adopted; }
        bool has_processes() const { return !exit && (stage == Stage::running || adopted); }
        bool may_run(Millis now) const { return !fence || now < fence->run_until; }
        bool needs_confirming() const { return fence && !exit && !ending && !over; }
        bool can_report_ending() const { return ending && (!ending_waits || stage == Stage::ended); }
    };
    using TaskPtr = std::shared_ptr<Task>;

    void on(const launcher::Started& started);
    void on(const launcher::Exited& exited);
    void on_last_exit(launcher::Exited exited);
    void on(const launcher::Frozen& frozen);
    void on(const launcher::Thawed& thawed) const;
    void on(const launcher::Measured& measured);
    static void on(const launcher::Limiting& /*limiting*/) {}
    // Nothing, unless it is a task's and has not exited.
    TaskPtr running(const std::string& name) const;

    void on_orders(Orders orders);
    void accept(Assignment assignment);
    void adopt(Task& task);
    Site site_for(const Assignment& assignment) const;
    void fetch(const TaskPtr& task);
    void fetch_image(const TaskPtr& task, const std::shared_ptr<Setup>& setup, const ManifestPtr& sent);
    void on_fetched(const TaskPtr& task, std::shared_ptr<Setup> setup);
    void on_fetch_failure(const TaskPtr& task, const Error& error);
    void prepare(const TaskPtr& task);
    void on_exit(const TaskPtr& task);
    void collect(const TaskPtr& task);
    void collect_files(const TaskPtr& task, bool as_checkpoint, const std::function<void(Collected)>& then);
    void on_collecting_failure(const TaskPtr& task, const Error& error);
    void on_full_disk(const TaskPtr& task, const std::optional<Error>& collecting);
    void end(const TaskPtr& task, Ending ending);
    void fail(const TaskPtr& task, const Error& error, store::HoldCode code);
    void give_back(const TaskPtr& task, std::string reason);

    std::string own_name() const { return context_.view.roster().name_of(context_.self); }

    // In starting.cpp.
    void start_what_fits();
    bool may_start(const Task& task) const;
    bool has_room(const Task& task) const;
    bool turn_away(const TaskPtr& task);
    void admit(const TaskPtr& task);
    void after_prolog(const TaskPtr& task, JobScripts::Passage passage);
    void launch(const TaskPtr& task);
    void withdraw(const TaskPtr& task);
    void settle_epilogs();

    // In membership.cpp.
    void serve_gangs();
    void join_gang(const TaskPtr& task);
    void take_seat(const TaskPtr& task);
    void find_ports(Task& task);
    void open_hatch(Task& task);
    void save_seat(const Task& task);
    Setup seated_setup(Task& task) const;
    void await_gang(const TaskPtr& task);
    void on_cue(const TaskPtr& task, Cue cue);
    void follow_cue(const TaskPtr& task);
    void contribute(const TaskPtr& task);
    void begin_round(const TaskPtr& task, std::uint32_t round);
    void tell_first(Task& task);
    void tend_gang(const TaskPtr& task);
    void leave_gang(Task& task);
    // Returns the rank that it had, which a coordinator of an earlier release does not look up itself.
    std::uint32_t forget_seat(store::AttemptId id);

    // In leading.cpp.
    void on_member(const TaskPtr& task, std::uint32_t rank, MemberNote note);
    void cue_all(const Task& task);
    Millis patience_with_gang(const Task& task) const;
    void gather(const TaskPtr& task);
    void fetch_contribution(const TaskPtr& task, const std::shared_ptr<Gathering>& gathering,
                            std::uint32_t rank);
    void save_gathered(const TaskPtr& task, const std::shared_ptr<Gathering>& gathering);
    void finish_gathered(const TaskPtr& task, const std::shared_ptr<Gathering>& gathering);

    // In resuming.cpp.
    static std::set<std::string> filled_among(const std::vector<store::File>& files);
    void fetch_checkpoint(const TaskPtr& task, const std::shared_ptr<Setup>& setup, std::size_t nth,
                          const std::function<void()>& then);
    void resume_from(Task& task, Setup& setup, const store::Checkpoint& saved,
                     const store::Manifest& manifest) const;
    void give_up_process(Task& task, Setup& setup, const std::string& because) const;
    void start_afresh(const TaskPtr& task, const launcher::Exited& exited);

    // In saving.cpp.
    bool is_carried(const Task& task) const;
    static bool is_checkpoint_exit(const Task& task, const launcher::Exit& exit);
    void save_and_go_on(const TaskPtr& task, const launcher::Exited& exited);
    static void count_run(Task& task, const launcher::Exit& all_so_far);
    void save_at_end(const TaskPtr& task, const std::function<void()>& then);
    void recall_inputs(const TaskPtr& task, const std::function<void()>& then);
    void save_on_time(const TaskPtr& task);
    void take_snapshot(const TaskPtr& task);
    void save(const TaskPtr& task, bool may_be_torn, const std::function<void()>& copied,
              const std::function<void()>& then);
    void commit(const TaskPtr& task, std::uint32_t serial, store::NewFiles files, const Then<Done>& then);

    // In evicting.cpp.
    void evict(const TaskPtr& task, Ending ending, Parting parting);
    void evict_for_owner(const TaskPtr& task, const std::string& because, bool urgent);
    bool may_save(const Task& task) const;
    void spare_owners_cards();
    void kill(const Task& task);
    bool is_frozen() const { return presence_ && presence_->frozen; }
    void add_freezing(Gauge& gauge, const Task& task) const;

    // In aftermath.cpp.
    void drop(store::AttemptId id, bool logs_wanted, bool job_goes_on = false);
    void stop(const TaskPtr& task);
    void trim(const TaskPtr& task);
    void keep_logs(const TaskPtr& task);
    void propose_logs(const TaskPtr& task, const store::FileSet& logs, const Then<Done>& then);
    void end_chore(const TaskPtr& task);
    void remove_folder(Task& task);
    void measure_log(NodeId from, MeasureLog request, const Then<MeasureLog::Reply>& then);
    void read_log(ReadLog request, Millis until, const Then<ReadLog::Reply>& then);

    // In renewals.cpp.
    void renew();
    bool seems_unheard(const Fence& fence) const;
    void on_confirmation(const Confirmation& confirmation);
    void give_back_unconfirmable();
    void refuse_to_fence(const TaskPtr& task, const std::string& because);

    Context& context_;
    Sandboxes& sandboxes_;
    BlobCache& cache_;
    Transfer& transfer_;
    Keeper& keeper_;
    Health& health_;
    JobScripts scripts_;
    Unpacker unpacker_;
    GpuSurvey gpus_;
    std::optional<Presence> presence_;
    Millis frozen_since_{};
    job::Resources capacity_, used_;
    std::map<store::AttemptId, TaskPtr> tasks_;
    std::deque<TaskPtr> queued_;
    std::map<store::AttemptId, std::optional<launcher::Exit>> unclaimed_;
    std::set<store::AttemptId> uncounted_;  // inherited and running, on resources that are not in used_
    std::set<store::AttemptId> dropped_;    // lately, so that a late repeat of an order starts nothing
    std::deque<store::AttemptId> dropped_order_;
    Report unsent_;
    Millis next_renewal_ = Millis::min();
    std::deque<Millis> renewed_at_;  // of the latest renewals that listed fenced attempts
    bool leaving_ = false;
    // The jobs that no longer run, to which an earlier run of the node owed an epilog.
    std::map<std::string, std::optional<launcher::Exit>> unsettled_;
};

}  // namespace grid::node
