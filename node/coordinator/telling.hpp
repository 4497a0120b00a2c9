#pragma once

// What the pool says about a job in more than one answer, and to whom.

#include "job/plain_ad.hpp"
#include "store/queue/queue.hpp"

namespace grid::node {

// "exited with status 3".
std::string ending_of(const store::Outcome& outcome);
// What the worker and the home had to say about an attempt's files.
std::string note_of(const store::Attempt& attempt);
// Empty unless the batch's results wait in the pool, though it had a folder to go to.
std::string whereabouts(store::BatchId id, const store::BatchRecord& batch);

// The attempt whose outcome completed or held the job, if any.
const store::Attempt* attempt_to_blame(const store::Job& job);
// It gives up on a batch that lies in very many pieces.
std::optional<store::Span> first_span(const store::Queue& queue, store::BatchId id,
                                      const store::BatchRecord& batch, store::JobState state);
// Sorted, with no job named twice.
std::vector<job::Selector> distinct(std::vector<job::Selector> selectors);

// Its files, logs and environment.
inline bool may_read(const store::Caller& caller, const store::BatchRecord& batch) {
    return caller.admin || caller.name == batch.owner;
}

// Keeps a job's environment from other users, also where an attribute or a reason repeats a variable of it.
class Secrets {
public:
    Secrets(const classad::Ad& ad, const store::Caller& caller, const store::BatchRecord& batch) {
        if (!may_read(caller, batch)) ad_ = ad;
    }
    void hide(std::string& text);
    void hide(job::PlainAd& ad);

private:
    std::optional<classad::Ad> ad_;  // none if nothing is secret
    std::optional<std::map<std::string, std::string>> variables_;
};

}  // namespace grid::node
