#pragma once

#include "job/classad/classad.hpp"
#include "node/home/messages.hpp"
#include "store/pool/roster.hpp"

namespace grid::node {

// What HTCondor would write into a job's user log for this event, which may be nothing. A `note` goes before
// it.
std::string user_log_entry(const Parcel& parcel, store::Proc proc, const classad::Ad& ad,
                           const std::string& note, const store::Roster& roster, NodeId home);

}  // namespace grid::node
