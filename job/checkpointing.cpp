#include "job/checkpointing.hpp"

#include <algorithm>
#include <cstring>

#include "job/paths.hpp"

namespace grid::job {
namespace {

// For a job that shows that it acts on the signal. HTCondor's ten minutes would bother a desktop's owner.
constexpr Millis usual_grace = 1min;
constexpr Millis shortest_interval = 1s, longest_interval = 365 * 24h;

std::string text_in(const classad::Ad& ad, std::string_view name) {
    const classad::Value value = classad::evaluate_attribute(name, ad);
    return value.get<std::string>() != nullptr ? *value.get<std::string>() : "";
}

std::optional<Millis> seconds_in(const classad::Ad& ad, std::string_view name, Millis most) {
    const auto seconds = classad::evaluate_attribute(name, ad).number();
    if (!seconds || !(*seconds >= 0)) return std::nullopt;
    return Millis(static_cast<Millis::rep>(std::min(*seconds * 1000, static_cast<double>(most.count()))));
}

std::optional<int> signal_in(const classad::Ad& ad, std::string_view name) {
    if (ad.find(name) == nullptr) return std::nullopt;
    const std::string text = text_in(ad, name);
    const auto number = classad::evaluate_attribute(name, ad).number();
    for (int signal = 1; signal <= SIGSYS; ++signal) {
        if (number == signal || same_ignoring_case(text, fmt::format("SIG{}", sigabbrev_np(signal))))
            return signal;
    }
    return std::nullopt;
}

}  // namespace

Checkpointing checkpointing_of(const classad::Ad& ad) {
    Checkpointing wishes;
    if (const auto code = classad::evaluate_attribute("SuccessCheckpointExitCode", ad).number();
        code >= 0 && code <= 255)
        wishes.exit_code = static_cast<int>(*code);
    if (const auto interval = seconds_in(ad, attribute::checkpoint_interval, longest_interval);
        interval > 0ms)
        wishes.interval = std::max(*interval, shortest_interval);
    wishes.at_eviction = same_ignoring_case(text_in(ad, "WhenToTransferOutput"), "ON_EXIT_OR_EVICT");
    for (const std::string& path : split_list(text_in(ad, "TransferCheckpoint"))) {
        if (!wishes.files) wishes.files.emplace();
        stays_inside(path) ? wishes.files->push_back(normal_path(path)) : void(wishes.outside = path);
    }

    wishes.process = classad::evaluate_attribute(attribute::moves_process, ad).is_true();
    const std::optional<int> signal = signal_in(ad, "KillSig");
    wishes.eviction_signal = signal.value_or(SIGTERM);
    wishes.hold_signal = signal_in(ad, "HoldKillSig").value_or(wishes.eviction_signal);
    wishes.removal_signal = signal_in(ad, "RemoveKillSig").value_or(wishes.eviction_signal);
    wishes.grace = seconds_in(ad, "JobMaxVacateTime", longest_grace)
                       .value_or(seconds_in(ad, "KillSigTimeout", longest_grace)
                                     .value_or(signal || wishes.at_eviction || wishes.process ? usual_grace
                                                                                              : short_grace));
    return wishes;
}

}  // namespace grid::job
