#pragma once

// How far batches have come, as people read it.

#include <deque>
#include <functional>

#include "cli/terminal.hpp"
#include "node/api/client.hpp"
#include "node/api/report_messages.hpp"

namespace grid::cli {

// The node, or the coordinator, is of a release that lacks the request.
bool is_too_old(const Error& error);

// Visits each page. Against an older release the sums are made here, from the jobs' ads.
void each_summary_page(api::Client& client, api::Batches request,
                       const std::function<void(const std::vector<api::BatchSummary>&)>& visit);
std::vector<api::BatchSummary> summaries(api::Client& client, api::Batches request);
api::BatchSummary total_of(const std::vector<api::BatchSummary>& batches);

inline job::Proc ended(const api::BatchSummary& batch) {
    return batch.succeeded + batch.failed + batch.removed;
}
inline double fraction_ended(const api::BatchSummary& batch) {
    return static_cast<double>(ended(batch)) / std::max(batch.jobs, 1U);
}
// "40s", "12m", "3h 20m", "2d 4h".
std::string rough_duration(double seconds);
// "3 done, 1 failed, 2 running, 4 waiting".
std::string counts_text(const api::BatchSummary& batch);
// Why it is held or waits, or how long it has left.
std::string outlook_text(const api::BatchSummary& batch);
// "is waiting: no machine is up", or "is waiting for room".
std::string is_waiting(const std::string& reason);
// "[#####-----]", of that many columns.
std::string bar_text(double fraction, std::size_t width);

// Estimates the time left from how fast the work has lately been done.
class Pace {
public:
    // In seconds. Empty until enough has been seen.
    std::optional<double> time_left(Millis now, std::uint64_t done, std::uint64_t left);

private:
    std::deque<std::pair<Millis, std::uint64_t>> samples_;
};

// Where many jobs end while one watches, that tells more than the pool's own estimate.
void refine_estimate(api::BatchSummary& batch, Pace& pace);

// One line at the foot of stderr, if that is a terminal, for work that takes more than a moment.
class ProgressBar {
public:
    ProgressBar() = default;
    ProgressBar(const ProgressBar&) = delete;
    ~ProgressBar();

    static bool can_show();
    void show(double fraction, const std::string& text);
    // For steady work. `amount` says how much is done, such as "uploaded 2 GiB of 5 GiB".
    void advance(std::uint64_t done, std::uint64_t total, const std::string& amount);

private:
    Millis due_ = steady_now() + 400ms;
    Pace pace_;
};

}  // namespace grid::cli
