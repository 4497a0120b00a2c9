#include "cli/progress.hpp"

#include <unistd.h>

#include <cmath>

#include "cli/job_view.hpp"
#include "cli/output.hpp"
#include "cli/restarts.hpp"

namespace grid::cli {
namespace {

constexpr Millis redraw_pause = 100ms;
constexpr Millis pace_window = 30s, least_window = 1s;
// Fewer say more about luck than about the pace.
constexpr std::uint64_t least_progress = 10;
constexpr std::size_t widest_bar = 22;

void add_job(api::BatchSummary& batch, const job::PlainAd& ad) {
    ++batch.jobs;
    switch (status_of(ad)) {
        case JobStatus::idle:
            if (batch.idle++ + batch.held == 0) batch.reason = note_text(ad);
            break;
        case JobStatus::held:
            if (batch.held++ == 0) batch.reason = note_text(ad);
            break;
        case JobStatus::removed: ++batch.removed; break;
        case JobStatus::completed: ++(succeeded(ad) ? batch.succeeded : batch.failed); break;
        default: ++batch.running;
    }
}

std::vector<api::BatchSummary> summaries_from_ads(api::Client& client, api::Jobs request) {
    std::vector<api::BatchSummary> batches;
    do {
        const api::JobPage page = call_through_restart(client, request);
        warn_if_stale(page.warning);
        for (const job::PlainAd& ad : page.jobs) {
            const auto id = static_cast<job::BatchId>(number_in(ad, "ClusterId"));
            if (batches.empty() || batches.back().cluster != id)
                batches.push_back({id, text_in(ad, "Owner"), "", command_text(ad), number_in(ad, "QDate")});
            add_job(batches.back(), ad);
        }
        request.after = page.next;
    } while (!request.after.empty());
    if (!request.ids.empty() || batches.empty()) return batches;
    // Only a batch that is named has its ended jobs listed.
    for (const api::BatchSummary& batch : batches) request.ids.push_back(std::to_string(batch.cluster));
    return summaries_from_ads(client, request);
}

}  // namespace

bool is_too_old(const Error& error) {
    return error.message.starts_with("there is no op") || error.cure == "upgrade grid on every node";
}

void each_summary_page(api::Client& client, api::Batches request,
                       const std::function<void(const std::vector<api::BatchSummary>&)>& visit) {
    do {
        api::Batches::Reply page;
        try {
            page = client.call(request);
        } catch (const Error& error) {
            if (!is_too_old(error) || !request.after.empty()) throw;
            page.batches = summaries_from_ads(client, {request.ids, request.all_users});
        }
        warn_if_stale(page.warning);
        visit(page.batches);
        request.after = page.next;
    } while (!request.after.empty());
}

std::vector<api::BatchSummary> summaries(api::Client& client, api::Batches request) {
    std::vector<api::BatchSummary> all;
    each_summary_page(client, std::move(request),
                      [&](const auto& page) { all.insert(all.end(), page.begin(), page.end()); });
    return all;
}

api::BatchSummary total_of(const std::vector<api::BatchSummary>& batches) {
    using Summary = api::BatchSummary;
    Summary total{.ends_in = 0};
    for (const Summary& batch : batches) {
        if (batch.held > 0 ? total.held == 0 : total.reason.empty()) total.reason = batch.reason;
        for (const auto count : {&Summary::jobs, &Summary::idle, &Summary::running, &Summary::held,
                                 &Summary::removed, &Summary::succeeded, &Summary::failed}) {
            total.*count += batch.*count;
        }
        if (batch.starts_in) total.starts_in = std::min(total.starts_in.value_or(INFINITY), *batch.starts_in);
        if (batch.idle + batch.running > 0)
            total.ends_in =
                total.ends_in && batch.ends_in ? std::max(total.ends_in, batch.ends_in) : std::nullopt;
    }
    return total;
}

std::string rough_duration(double seconds) {
    const std::int64_t whole = std::llround(std::clamp(seconds, 0.0, 1e12));
    const std::int64_t minutes = (whole + 30) / 60, hours = (minutes + 30) / 60;
    if (whole < 90) return fmt::format("{}s", whole);
    if (minutes < 60) return fmt::format("{}m", minutes);
    if (hours < 48)
        return minutes % 60 == 0 ? fmt::format("{}h", hours)
                                 : fmt::format("{}h {}m", minutes / 60, minutes % 60);
    return hours % 24 == 0 ? fmt::format("{}d", hours / 24) : fmt::format("{}d {}h", hours / 24, hours % 24);
}

std::string counts_text(const api::BatchSummary& batch) {
    std::vector<std::string> parts;
    for (const auto& [count, state] : {std::pair{batch.succeeded, "done"},
                                       {batch.failed, "failed"},
                                       {batch.removed, "removed"},
                                       {batch.running, "running"},
                                       {batch.idle, "waiting"},
                                       {batch.held, "held"}}) {
        if (count > 0) parts.push_back(fmt::format("{} {}", count, state));
    }
    return join(parts, ", ");
}

std::string outlook_text(const api::BatchSummary& batch) {
    if (batch.held > 0) return batch.reason.empty() ? "" : "held: " + batch.reason;
    if (batch.ends_in && batch.idle + batch.running > 0 &&
        (batch.running > 0 || batch.reason.starts_with("starting on ")))
        return fmt::format("about {} left", rough_duration(std::max(1.0, *batch.ends_in)));
    if (batch.running == 0 && batch.starts_in.value_or(0) >= 1)
        return fmt::format("starts in about {}: {}", rough_duration(*batch.starts_in), batch.reason);
    if (batch.idle + batch.running == 0 && batch.failed > 0 && batch.reason.empty())
        return fmt::format("see `grid why {}`", batch.cluster);
    return batch.reason;
}

std::string is_waiting(const std::string& reason) {
    if (reason.starts_with("waiting ") || reason.starts_with("starting ")) return "is " + reason;
    return reason.empty() ? "is waiting" : "is waiting: " + reason;
}

std::string bar_text(double fraction, std::size_t width) {
    const std::size_t inside = std::max<std::size_t>(width, 3) - 2;
    const auto filled =
        static_cast<std::size_t>(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(inside));
    return fmt::format("[{}{}]", std::string(filled, '#'), std::string(inside - filled, '-'));
}

std::optional<double> Pace::time_left(Millis now, std::uint64_t done, std::uint64_t left) {
    if (!samples_.empty() && done < samples_.back().second) samples_.clear();  // some of it is done again
    // The time before the first progress was spent waiting, not working.
    if (samples_.size() == 1 && done == samples_.back().second) samples_.clear();
    samples_.emplace_back(now, done);
    while (now - samples_.front().first > pace_window) samples_.pop_front();
    const auto [then, done_then] = samples_.front();
    if (now - then < least_window || done - done_then < least_progress) return std::nullopt;
    return std::chrono::duration<double>(now - then).count() * static_cast<double>(left) /
           static_cast<double>(done - done_then);
}

void refine_estimate(api::BatchSummary& batch, Pace& pace) {
    const auto left =
        pace.time_left(steady_now(), batch.succeeded + batch.failed, batch.idle + batch.running);
    // The last jobs end together, not one after another.
    if (left && (!batch.ends_in || batch.idle > batch.running)) batch.ends_in = left;
}

ProgressBar::~ProgressBar() { show_status(""); }

bool ProgressBar::can_show() {
    const auto screen = screen_of(STDERR_FILENO);
    // A command in the background must not draw over the shell's prompt.
    const pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return screen && screen->moves && (foreground <= 0 || foreground == getpgrp());
}

void ProgressBar::show(double fraction, const std::string& text) {
    const auto screen = screen_of(STDERR_FILENO);
    if (!screen || !can_show() || steady_now() < due_) return;
    due_ = steady_now() + redraw_pause;
    // Some terminals begin a new line once the last column is written.
    const std::size_t room = screen->columns - 1;
    const std::string bar = bar_text(fraction, std::min(widest_bar, room / 5));
    const std::string line =
        fmt::format("{} {:3}% {}", bar, static_cast<int>(fraction * 100), printable(text));
    show_status(shortened(line, room));
}

void ProgressBar::advance(std::uint64_t done, std::uint64_t total, const std::string& amount) {
    total = std::max({total, done, std::uint64_t{1}});
    const auto left = pace_.time_left(steady_now(), done, total - done);
    show(static_cast<double>(done) / static_cast<double>(total),
         left ? fmt::format("{}; about {} left", amount, rough_duration(std::max(1.0, *left))) : amount);
}

}  // namespace grid::cli
