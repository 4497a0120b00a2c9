#pragma once

// A machine's GPUs, as the pool knows them.

#include "job/batch.hpp"

namespace grid::node {

// More would not fit into an advert.
inline constexpr std::size_t max_cards = 16;

struct Card {
    std::string uuid;
    std::string name;
    std::string capability;  // such as 8.6
    std::uint64_t memory_mb = 0;
    std::string holder;  // of real memory on it, outside grid
    bool operator==(const Card&) const = default;
    GRID_FIELDS(uuid, name, capability, memory_mb, holder)
};

// "GPU-2b18be55", as HTCondor has it.
inline std::string short_id(const std::string& uuid) { return uuid.substr(0, uuid.find('-', 4)); }

// Under HTCondor's names for a machine. The most capable card speaks for all.
job::Attributes describe_cards(const std::vector<Card>& cards, const std::string& driver_version,
                               int cuda_version);
// Under its names for a device, which require_gpus reads.
job::Attributes properties_of(const Card& card, const job::Attributes& machine);

}  // namespace grid::node
