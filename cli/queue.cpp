// grid jobs and history.

#include <ctime>

#include "cli/commands.hpp"
#include "cli/job_view.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "node/api/client.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

// Prints each page as it arrives, so that a long listing starts at once and takes little memory.
class Listing {
public:
    Listing(bool json, const std::string& date_heading, std::string_view date_attribute)
        : json_(json),
          date_attribute_(date_attribute),
          table_({"ID", "OWNER", "STATE", "NODE", date_heading, "RUN TIME", "COMMAND", "NOTE"},
                 {date_heading, "OWNER", "NODE", "RUN TIME"}) {}

    void add(const std::vector<job::PlainAd>& page) {
        for (const job::PlainAd& ad : page)
            json_ ? array_.add(ad) : table_.add(row_of(ad), {{"STATE", state_colour(ad)}});
        count_ += page.size();
        print(table_.take());
        flush_output();
    }

    void finish(std::string_view if_empty) const {
        if (json_) return array_.finish();
        if (count_ == 0) say(if_empty);
    }

private:
    Table::Row row_of(const job::PlainAd& ad) const {
        const std::int64_t delay = number_in(ad, "EstimatedStartDate") - now_;
        const bool foreseen = status_of(ad) == JobStatus::idle && delay > 0;
        return {id_text(ad),
                text_in(ad, "Owner"),
                state_text(ad),
                node_text(ad),
                date_text(number_in(ad, date_attribute_)),
                run_time_text(ad, now_),
                command_text(ad),
                (foreseen ? fmt::format("starts in about {}: ", rough_duration(static_cast<double>(delay)))
                          : "") +
                    note_text(ad)};
    }

    bool json_;
    std::string_view date_attribute_;
    Table table_;
    JsonArray array_;
    std::time_t now_ = std::time(nullptr);
    std::size_t count_ = 0;
};

const char* empty_queue(bool all_users) {
    return all_users ? "no jobs are in the queue; `grid history --all-users` shows finished ones"
                     : "you have no jobs in the queue; `grid history` shows finished ones";
}

}  // namespace

int batches(const api::Batches& request) {
    api::Client client(api::node_folder());
    Table table({"ID", "OWNER", "PERSON", "NAME", "SUBMITTED", "JOBS", "DONE", "FAILED", "RUN", "WAIT",
                 "HELD", "NOTE"},
                request.all_users ? Table::Row{"SUBMITTED", "NAME", "PERSON", "JOBS", "OWNER"}
                                  : Table::Row{"SUBMITTED", "OWNER", "JOBS", "PERSON", "NAME"});
    bool any = false;
    each_summary_page(client, request, [&](const std::vector<api::BatchSummary>& page) {
        for (const api::BatchSummary& batch : page) {
            std::string note = outlook_text(batch);
            if (batch.removed > 0)
                note = fmt::format("{} removed{}{}", batch.removed, note.empty() ? "" : "; ", note);
            const auto colour = [](job::Proc count, Colour if_any) {
                return count > 0 ? if_any : Colour::none;
            };
            table.add({std::to_string(batch.cluster), batch.owner, or_dash(batch.person), batch.name,
                       date_text(batch.submitted), std::to_string(batch.jobs), count_or_dash(batch.succeeded),
                       count_or_dash(batch.failed), count_or_dash(batch.running), count_or_dash(batch.idle),
                       count_or_dash(batch.held), note},
                      {{"DONE", colour(batch.succeeded, Colour::green)},
                       {"FAILED", colour(batch.failed, Colour::red)},
                       {"RUN", colour(batch.running, Colour::cyan)},
                       {"HELD", colour(batch.held, Colour::yellow)}});
            any = true;
        }
        print(table.take());
        flush_output();
    });
    if (!any) say(empty_queue(request.all_users));
    return 0;
}

int jobs(api::Jobs request, bool json) {
    api::Client client(api::node_folder());
    Listing listing(json, "SUBMITTED", "QDate");
    do {
        const api::JobPage page = client.call(request);
        warn_if_stale(page.warning);
        listing.add(page.jobs);
        request.after = page.next;
    } while (!request.after.empty());
    listing.finish(empty_queue(request.all_users));
    return 0;
}

int history(api::History request, bool json) {
    api::Client client(api::node_folder());
    Listing listing(json, "ENDED", "CompletionDate");
    std::uint64_t wanted = request.limit == 0 ? UINT64_MAX : request.limit;
    do {
        request.limit = std::min<std::uint64_t>(wanted, api::max_page_jobs);
        api::JobPage page = client.call(request);
        warn_if_stale(page.warning);
        if (page.jobs.size() > wanted) page.jobs.resize(wanted);
        listing.add(page.jobs);
        wanted -= page.jobs.size();
        request.after = page.next;
    } while (!request.after.empty() && wanted > 0);
    listing.finish("no finished jobs; `grid jobs` shows those in the queue");
    return 0;
}

}  // namespace grid::cli
