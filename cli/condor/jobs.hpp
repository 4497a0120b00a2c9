#pragma once

// The jobs that a command's operands and constraints choose.

#include "cli/condor/ads.hpp"
#include "cli/job_view.hpp"
#include "job/ids.hpp"
#include "node/api/client.hpp"

namespace grid::cli::condor {

struct Choice {
    std::vector<job::Selector> ids;
    Arguments owners;
    Constraints constraints;
    bool all_users = false;

    // An id, or else an owner's name.
    void add(const std::string& operand);
    bool accepts(const classad::Ad& ad) const;
};

// It returns false to stop.
using Visit = std::function<bool(const classad::Ad&)>;

// Those in the queue, in order of id. `only` is as in api::Jobs. Ids that the pool lacks are passed over.
void each_queued(api::Client& client, const Choice& choice, const std::string& only, const Visit& visit);
// Those that have left it, the latest first.
void each_finished(api::Client& client, const Choice& choice, const Visit& visit);

// Whether the pool has it, in the queue or not.
bool exists(api::Client& client, const job::Selector& id);

job::JobId id_of(const classad::Ad& ad);
JobStatus state_of(const classad::Ad& ad);
// One of I R X C H > S.
char letter_of(const classad::Ad& ad);
std::string arguments_text(const classad::Ad& ad);

}  // namespace grid::cli::condor
