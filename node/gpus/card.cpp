#include "node/gpus/card.hpp"

#include <algorithm>

namespace grid::node {

job::Attributes describe_cards(const std::vector<Card>& cards, const std::string& driver_version,
                               int cuda_version) {
    if (cards.empty()) return {};
    job::Attributes machine{
        {"CUDADriverVersion", fmt::format("{}.{}", cuda_version / 1000, cuda_version % 1000 / 10)},
        {"CUDAMaxSupportedVersion", std::to_string(cuda_version)},
        {"CUDANvidiaDriver", classad::quote(driver_version)}};
    const Card& best = *std::ranges::max_element(cards, {}, [](const Card& card) {
        return std::tuple{card.capability.size(), card.capability, card.memory_mb};
    });
    for (const auto& [name, value] : properties_of(best, machine)) {
        if (name != "id") machine["CUDA" + name] = machine["GPUs_" + name] = value;
    }
    std::vector<std::string> ids;
    ids.reserve(cards.size());
    for (const Card& card : cards) ids.push_back(short_id(card.uuid));
    machine["DetectedGPUs"] = classad::quote(join(ids, ", "));
    return machine;
}

job::Attributes properties_of(const Card& card, const job::Attributes& machine) {
    job::Attributes properties{{"id", classad::quote(short_id(card.uuid))},
                               {"Capability", card.capability},
                               {"DeviceName", classad::quote(card.name)},
                               {"GlobalMemoryMb", std::to_string(card.memory_mb)}};
    for (const std::string name : {"DriverVersion", "MaxSupportedVersion", "NvidiaDriver"}) {
        if (const auto found = machine.find("CUDA" + name); found != machine.end())
            properties[name] = found->second;
    }
    return properties;
}

}  // namespace grid::node
