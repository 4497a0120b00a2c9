#pragma once

#include "job/batch.hpp"
#include "node/gpus/card.hpp"
#include "node/storage.hpp"

namespace grid::node {

// One start of a node's folder. Two copies of a folder part ways here, which is how a clone is known.
struct Run {
    std::uint64_t number = 0;  // from 1
    std::uint64_t id = 0;      // random
    bool operator==(const Run&) const = default;
    GRID_FIELDS(number, id)
};

// What a node gossips about itself. What changes with every job goes to the coordinator instead.
struct Advert {
    std::string address;
    job::Attributes attributes;
    std::string only_owner;  // set by a node that an ordinary user runs
    std::string problem;     // why it runs no jobs
    bool leaving = false;
    bool desktop = false;  // not always on
    Run run;

    // The Node fills these in. The defaults are those of the release that had none of them.
    std::string version = "0.1.0";
    std::uint32_t format = 1;
    DiskState disk = DiskState::sound;
    bool in_doubt = false;            // it lost part of its log, and cannot vote yet
    std::uint64_t refills = 0;        // changes when it loses data, so that peers check what it should hold
    bool mending = false;             // some files that it holds lack a copy
    std::vector<std::string> faults;  // that its scripts and checks have found
    std::uint32_t resumes = 0;        // its Member's, as it knows it; a later one voids the first faults
    std::uint32_t resumable = 0;      // so many

    std::vector<Card> cards;  // that it offers
    std::string why_desktop;  // or why not
    std::string owner;        // why it is not idle enough to take jobs. The Node fills this in
    GRID_FIELDS(address, attributes, only_owner, problem, leaving, desktop, run, version, format, disk,
                in_doubt, refills, mending, faults, resumable, resumes, cards, why_desktop, owner)
};

}  // namespace grid::node
