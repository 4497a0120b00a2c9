// grid watch.

#include <unistd.h>

#include <thread>

#include "cli/commands.hpp"
#include "cli/follow.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

using Summaries = std::vector<api::BatchSummary>;

constexpr Millis least_pause = 500ms;
// A long queue must not keep the coordinator busy.
constexpr int pause_per_work = 4;
constexpr std::size_t bar_width = 18;

bool is_moving(const api::BatchSummary& batch) { return batch.idle + batch.running > 0; }

// The named batches; or else the unfinished ones, and those that have finished since the first look.
class Watched {
public:
    explicit Watched(api::Batches request) : request_(std::move(request)) {}

    Summaries look(api::Client& client) {
        std::set<job::BatchId> missing;
        for (const auto& [id, batch] : batches_) {
            if (ended(batch) < batch.jobs) missing.insert(id);
        }
        for (api::BatchSummary& batch : summaries(client, request_)) {
            missing.erase(batch.cluster);
            take(std::move(batch));
        }
        api::Batches finished;
        for (const job::BatchId id : missing) finished.ids.push_back(std::to_string(id));
        if (!missing.empty()) {
            for (api::BatchSummary& batch : summaries(client, finished)) take(std::move(batch));
        }
        Summaries all;
        for (const auto& each : batches_) all.push_back(each.second);
        return all;
    }

private:
    void take(api::BatchSummary batch) {
        if (is_moving(batch)) refine_estimate(batch, paces_[batch.cluster]);
        batches_[batch.cluster] = std::move(batch);
    }

    api::Batches request_;
    std::map<job::BatchId, api::BatchSummary> batches_;
    std::map<job::BatchId, Pace> paces_;
};

// Draws each table over the last.
class LiveTable {
public:
    void draw(Summaries batches, Screen screen) {
        --screen.columns;  // some terminals begin a new line once the last column is written
        // A batch may take two lines, and what has scrolled away cannot be drawn over.
        const std::size_t room = (std::max<std::size_t>(screen.rows, 5) - 3) / 2;
        std::string rest;
        if (batches.size() > room) {
            std::ranges::stable_sort(batches, std::greater{}, [](const api::BatchSummary& batch) {
                return std::pair{batch.running > 0, is_moving(batch)};
            });
            const Summaries others(batches.begin() + static_cast<std::ptrdiff_t>(room), batches.end());
            rest = shortened(fmt::format("and {} more: {}", others.size(), counts_text(total_of(others))),
                             screen.columns) +
                   '\n';
            batches.resize(room);
        }
        Table table({"ID", "NAME", "PROGRESS", "ENDED", "FAILED", "RUN", "WAIT", "HELD", "NOTE"},
                    {"NAME", "WAIT", "RUN"}, screen);
        for (const api::BatchSummary& batch : batches) {
            const Colour colour = batch.failed > 0 ? Colour::red
                                  : batch.held > 0 ? Colour::yellow
                                                   : Colour::green;
            table.add({std::to_string(batch.cluster), batch.name, bar_text(fraction_ended(batch), bar_width),
                       fmt::format("{}/{}", ended(batch), batch.jobs), count_or_dash(batch.failed),
                       count_or_dash(batch.running), count_or_dash(batch.idle), count_or_dash(batch.held),
                       outlook_text(batch)},
                      {{"PROGRESS", colour}});
        }
        const std::string text = table.take() + rest;
        // A message in between has moved the cursor.
        if (std::exchange(messages_, messages_said()) != messages_said()) lines_ = 0;
        print(fmt::format("{}{}", lines_ > 0 ? fmt::format("\r\x1b[{}A\x1b[J", lines_) : "", text));
        lines_ = static_cast<std::size_t>(std::ranges::count(text, '\n'));
    }

private:
    std::size_t lines_ = 0;
    std::uint64_t messages_ = 0;
};

// A line for each batch whose counts have changed.
class Diary {
public:
    void write(const Summaries& batches, bool json) {
        for (const api::BatchSummary& batch : batches) {
            const std::string counts = counts_text(batch);
            if (std::exchange(said_[batch.cluster], counts) == counts) continue;
            const std::string outlook = printable(outlook_text(batch));
            json ? print_json(batch)
                 : print(fmt::format("batch {}: {}{}{}\n", batch.cluster, counts, outlook.empty() ? "" : "; ",
                                     outlook));
        }
    }

private:
    std::map<job::BatchId, std::string> said_;
};

}  // namespace

int watch(const api::Batches& request, bool json) {
    api::Client client(api::node_folder());
    Watched watched(request);
    LiveTable table;
    Diary diary;
    for (;;) {
        const Millis began = steady_now();
        Summaries batches;
        if (!bear_outage([&] { batches = watched.look(client); })) continue;
        if (batches.empty()) {
            say("there is nothing to watch; `grid history` shows finished jobs");
            return 0;
        }
        const auto screen = json ? std::nullopt : screen_of(STDOUT_FILENO);
        screen && screen->moves ? table.draw(batches, *screen) : diary.write(batches, json);
        flush_output();
        if (std::ranges::none_of(batches, is_moving)) return 0;
        std::this_thread::sleep_for(std::max(least_pause, pause_per_work * (steady_now() - began)));
    }
}

}  // namespace grid::cli
