#pragma once

// The single things that a match asks of a machine. matching.cpp decides on them, and mismatch.cpp explains.

#include <array>

#include "node/coordinator/matching.hpp"

namespace grid::node::criteria {

struct Kind {
    const char* request;
    const char* advertised;
    const char* command;
    std::int64_t job::Resources::*amount;
    std::uint64_t unit_bytes;  // 0 for a count
};

inline constexpr std::array<Kind, 4> kinds{{
    {"RequestCpus", "Cpus", "request_cpus", &job::Resources::cpus, 0},
    {"RequestMemory", "Memory", "request_memory", &job::Resources::memory_mb, mib},
    {"RequestDisk", "Disk", "request_disk", &job::Resources::disk_kb, kib},
    {"RequestGPUs", "GPUs", "request_gpus", &job::Resources::gpus, 0},
}};

classad::Context against(const Machine& machine, Millis wall);
std::optional<std::int64_t> whole_number(const classad::Value& value);
// Empty if the request is not a number. One that is undefined is no request.
std::optional<std::int64_t> requested(const Kind& kind, const Demand& demand,
                                      const classad::Context& context);
bool has_enough(const Kind& kind, const Demand& demand, const Machine& machine, Millis wall);
bool is_open_to(const Demand& demand, const Machine& machine);
bool can_fence(const Machine& machine);
// On a machine with unlike cards, it is enough that it holds for one of them.
bool meets(const classad::Expr& clause, const Demand& demand, const Machine& machine, Millis wall);
CardSet suitable_cards(const Demand& demand, const Machine& machine, Millis wall);

}  // namespace grid::node::criteria
