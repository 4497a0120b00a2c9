#pragma once

#include <sys/types.h>

#include <set>

#include "node/gpus/card.hpp"
#include "node/launcher/launch.hpp"

namespace grid::node {

struct CardReading {
    Card card;
    std::string device;           // its /dev/nvidiaN
    double busy = 0;              // from 0 to 1
    std::uint64_t job_bytes = 0;  // of its memory
};

// This machine's GPUs at one moment.
struct GpuSurvey {
    std::vector<CardReading> cards;  // those that answer, in PCI order
    std::string trouble;             // why NVML, or some card, does not
    bool has_library = false;
    std::set<std::string> devices;  // every /dev/nvidiaN that exists
    std::string driver_version;
    int cuda_version = 0;                 // 13.0 is 13000
    std::vector<launcher::Mount> driver;  // what a container needs of it
};

// Asks NVML, and blocks. The processes of jobs descend from `launcher`, and have the cards `in_use`.
GpuSurvey survey_gpus(pid_t launcher, const std::set<std::string>& in_use);

}  // namespace grid::node
