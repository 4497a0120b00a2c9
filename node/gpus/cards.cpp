#include "node/gpus/cards.hpp"

#include <algorithm>

namespace grid::node {
namespace {

// A desktop on the same card keeps it a little busy.
constexpr double idle_below = 0.05;

bool is_among(const CardReading& reading, const std::vector<std::string>& uuids) {
    return std::ranges::count(uuids, reading.card.uuid) > 0;
}

void add_driver(launcher::Launch& launch, const GpuSurvey& survey) {
    launch.surroundings.driver = survey.driver;
    // First, or CUDA's stubs in the image would be found.
    std::string& libraries = launch.environment["LD_LIBRARY_PATH"];
    libraries = launcher::inside::driver + (libraries.empty() ? "" : ":" + libraries);
    std::string& programs =
        launch.environment.try_emplace("PATH", launcher::inside::default_path).first->second;
    programs.append(":").append(launcher::inside::driver);
}

}  // namespace

void CardMeter::add(const GpuSurvey& survey, const std::vector<std::string>& uuids, Millis now) {
    std::uint64_t bytes = 0;
    for (const CardReading& reading : survey.cards) {
        if (!is_among(reading, uuids)) continue;
        busy_sum_ += reading.busy;
        bytes += reading.job_bytes;
        if (reading.busy >= idle_below || !busy_at_.contains(reading.card.uuid))
            busy_at_[reading.card.uuid] = now;
    }
    peak_bytes_ = std::max(peak_bytes_, bytes);
    sampled_at_ = now;
    ++samples_;
}

std::optional<store::GpuUse> CardMeter::use() const {
    if (busy_at_.empty()) return std::nullopt;
    return store::GpuUse{busy_sum_ / static_cast<double>(samples_), peak_bytes_ / mib};
}

Millis CardMeter::idle_for() const {
    Millis longest{};
    for (const auto& card : busy_at_) longest = std::max(longest, sampled_at_ - card.second);
    return longest;
}

std::string why_not_free(const GpuSurvey& survey, const std::vector<std::string>& uuids) {
    for (const std::string& uuid : uuids) {
        const auto found =
            std::ranges::find(survey.cards, uuid, [](const auto& each) { return each.card.uuid; });
        if (found == survey.cards.end()) return "has lost " + short_id(uuid);
        if (!found->card.holder.empty())
            return fmt::format("has {} on {}", found->card.holder, short_id(uuid));
    }
    return "";
}

std::string host_indexes(const GpuSurvey& survey, const std::vector<std::string>& uuids) {
    std::vector<std::string> indexes;
    for (std::size_t index = 0; index < survey.cards.size(); ++index) {
        if (is_among(survey.cards[index], uuids)) indexes.push_back(std::to_string(index));
    }
    return join(indexes, ",");
}

// Old libraries take only numbers in CUDA_VISIBLE_DEVICES, and CUDA numbers the cards that it can open.
void equip(launcher::Launch& launch, const GpuSurvey& survey, const std::vector<std::string>& uuids) {
    if (survey.cards.empty() && survey.devices.empty()) return;
    std::set<std::string> hidden = survey.devices;
    std::vector<std::string> numbers, own, ids;
    std::size_t visible = 0;
    for (const CardReading& reading : survey.cards) {
        if (is_among(reading, uuids)) {
            hidden.erase(reading.device);
            numbers.push_back(std::to_string(visible));
            ids.push_back(short_id(own.emplace_back(reading.card.uuid)));
        }
        if (!hidden.contains(reading.device)) ++visible;
    }
    launch.surroundings.hidden_devices = {hidden.begin(), hidden.end()};
    launch.environment["CUDA_VISIBLE_DEVICES"] = join(numbers, ",");
    launch.environment["NVIDIA_VISIBLE_DEVICES"] = own.empty() ? "none" : join(own, ",");
    if (own.empty()) return;
    launch.environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
    launch.environment["GRID_GPUS"] = join(own, ",");
    launch.environment["_CONDOR_AssignedGPUs"] = join(ids, ",");
    if (!launch.surroundings.image.empty()) add_driver(launch, survey);
}

}  // namespace grid::node
