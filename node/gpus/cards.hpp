#pragma once

#include "node/gpus/survey.hpp"
#include "store/queue/model.hpp"

namespace grid::node {

// What a job's cards have done, survey by survey.
class CardMeter {
public:
    void add(const GpuSurvey& survey, const std::vector<std::string>& uuids, Millis now);
    // Empty before the first survey.
    std::optional<store::GpuUse> use() const;
    // Of the card that has been idle the longest.
    Millis idle_for() const;

private:
    double busy_sum_ = 0;
    std::uint64_t samples_ = 0, peak_bytes_ = 0;
    std::map<std::string, Millis> busy_at_;
    Millis sampled_at_{};
};

// Why a job cannot have these cards now, in words that follow the machine's name. Empty if it can.
std::string why_not_free(const GpuSurvey& survey, const std::vector<std::string>& uuids);

// Their places among the machine's cards, with commas.
std::string host_indexes(const GpuSurvey& survey, const std::vector<std::string>& uuids);

// Shows the job these cards, and no others.
void equip(launcher::Launch& launch, const GpuSurvey& survey, const std::vector<std::string>& uuids);

}  // namespace grid::node
