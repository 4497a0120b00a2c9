#pragma once

#include <map>
#include <set>

#include "store/queue/model.hpp"

namespace grid::node {

// Tells a bad machine from bad jobs; docs/failures.md has the rules. A run of failures makes a machine a
// suspect, but the only evidence against it is that the same job then succeeds elsewhere.
class Bench {
public:
    struct Person {
        std::string owner, name;
        auto operator<=>(const Person&) const = default;
    };
    struct Failure {
        store::JobId job;
        NodeId node;
        std::string cause;           // such as "exited with status 1"
        std::vector<NodeId> others;  // that could run it
        bool final = true;           // its policy does not run it again
        bool spends_retry = true;
    };
    struct Rerun {
        store::JobId job;
        NodeId failed_on;
    };
    struct Changes {
        std::vector<Rerun> reruns;  // of jobs that their failure had ended or held
        std::set<NodeId> machines;
        std::set<store::BatchId> batches;  // whose bars() differ
    };
    struct Notice {
        std::string reason;
        Millis until{};
        bool drained = true;  // it is not known to work for anybody
        bool closed = true;   // to everybody, which takes more than one person's jobs
    };

    // Its times are multiples of this.
    void set_lease(Millis lease) { lease_ = lease; }
    void add_batch(store::BatchId id, Person person);
    void remove_batch(store::BatchId id);

    // True if the job should run again elsewhere, at no cost to it.
    bool failed(const Failure& failure, Millis now);
    void succeeded(store::JobId job, NodeId node, Millis now);
    // These jobs will tell no more about their failures.
    void drop(store::BatchId id, store::Proc first, store::Proc end);
    void tick(Millis now);
    Changes take_changes() { return std::exchange(changes_, {}); }

    // The retries that the job has spent on machines that were then found at fault. Only once.
    std::uint32_t take_refund(store::JobId job);
    // The machines on which the batch's last job failed.
    std::vector<NodeId> suspects(store::BatchId id) const;
    bool has_succeeded(store::BatchId id) const { return batches_.at(id).successes > 0; }
    // The machines that are closed to this batch but not to everyone, and why.
    std::map<NodeId, std::string> bars(store::BatchId id) const;
    std::optional<Notice> notice(NodeId node) const;

private:
    // Orders successes and failures.
    using Serial = std::uint64_t;
    // A person, or else everyone.
    using Scope = std::optional<Person>;

    struct Suspect {
        Serial failed_at = 0;
        bool final = false, spent_retry = false;
    };
    // A batch's failures on one machine since its last success there.
    struct Streak {
        std::map<store::Proc, Suspect> jobs;
        std::uint32_t length = 0, cleared = 0;  // the second have succeeded elsewhere
        std::string cause;
        std::vector<NodeId> others;
        bool at_fault = false;
        std::optional<Millis> paused_until;
        std::uint32_t pauses = 0;
    };
    struct Batch {
        Person person;
        std::map<NodeId, Streak> streaks;
        std::uint64_t successes = 0;
        std::uint64_t own_failures = 0;  // on machines where it then succeeded
        std::size_t suspects = 0;
        std::optional<Rerun> trial;
        std::uint32_t mistrials = 0;
        std::map<store::Proc, std::uint32_t> refunds;
    };
    struct Evidence {
        Serial failed_at = 0;
        Person person;
    };
    // Once it is served, it stands for probation.
    struct Sentence {
        std::string reason;
        std::optional<Millis> until;
        std::uint32_t times = 0;
        Serial served_at = 0;
        Scope accuser;  // if there was only one
    };
    struct Record {
        std::vector<Evidence> evidence;
        Serial last_success = 0;
        std::map<Person, Serial> last_success_of;
        std::map<Scope, Sentence> sentences;
    };

    static bool is_unlikely(const Batch& batch, std::uint32_t failures);
    static bool is_suspicious(const Batch& batch, const Streak& streak);
    const Sentence* sentence_for(NodeId node, const Person& person) const;
    void close_trial(Batch& batch, const Failure& failure);
    void open_trial(store::BatchId id, Batch& batch);
    void review_pauses(store::BatchId id, Batch& batch, NodeId failed_on, Millis now);
    void blame(store::BatchId id, Batch& batch, NodeId node);
    void credit(NodeId node, const Person& person);
    void accuse(NodeId node, const Evidence& evidence, const std::string& example, Millis now);
    void note_change(NodeId node, const Scope& scope);

    Millis lease_ = 30s;
    Serial serial_ = 0;
    std::map<store::BatchId, Batch> batches_;
    std::set<store::BatchId> pausing_;
    std::map<NodeId, Record> records_;
    Changes changes_;
};

}  // namespace grid::node
