#pragma once

// What a job from an HTCondor submit file expects of its machine.

#include "node/worker/setup.hpp"

namespace grid::node {

// Fills in the $$() macros of its ad, and adds its variables and ad files. Does nothing for any other job.
// Throws Error.
void add_htcondor_surroundings(const Assignment& assignment, const Site& site, classad::Ad& ad,
                               launcher::Launch& launch);

}  // namespace grid::node
