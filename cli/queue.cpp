// grid jobs, history, rm, hold and release.

#include <ctime>

#include "cli/commands.hpp"
#include "cli/job_view.hpp"
#include "cli/json.hpp"
#include "cli/table.hpp"
#include "node/api/client.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

// Prints each page as it arrives, so that a long listing starts at once and takes little memory.
class Listing {
public:
    Listing(bool json, std::string date_heading, std::string_view date_attribute)
        : json_(json),
          date_attribute_(date_attribute),
          table_({"ID", "OWNER", "STATE", "NODE", std::move(date_heading), "RUN TIME", "COMMAND", "NOTE"}) {}

    void add(const std::vector<job::PlainAd>& page) {
        for (const job::PlainAd& ad : page) json_ ? array_.add(ad) : table_.add(row_of(ad));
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
        return {id_text(ad),
                text_in(ad, "Owner"),
                state_text(ad),
                node_text(ad),
                date_text(number_in(ad, date_attribute_)),
                run_time_text(ad, now_),
                command_text(ad),
                note_text(ad)};
    }

    bool json_;
    std::string_view date_attribute_;
    Table table_;
    JsonArray array_;
    std::time_t now_ = std::time(nullptr);
    std::size_t count_ = 0;
};

template <class Request>
int act(const api::JobAction& action, bool json, std::string_view done, std::string_view eligible) {
    const auto reply = api::Client(api::node_folder()).call(Request{action});
    if (reply.changed == 0 && !action.all) {
        const std::string ids = join(action.ids, " ");
        throw Error(fmt::format("no job of {} is {}", ids, eligible),
                    fmt::format("`grid jobs {}` shows their states", ids));
    }
    json ? print_json(reply) : print(fmt::format("{} {}.\n", done, counted(reply.changed, "job")));
    return 0;
}

}  // namespace

int jobs(api::Jobs request, bool json) {
    api::Client client(api::node_folder());
    Listing listing(json, "SUBMITTED", "QDate");
    do {
        const api::JobPage page = client.call(request);
        warn_if_stale(page.warning);
        listing.add(page.jobs);
        request.after = page.next;
    } while (!request.after.empty());
    listing.finish(request.all_users
                       ? "no jobs are in the queue; `grid history --all-users` shows finished ones"
                       : "you have no jobs in the queue; `grid history` shows finished ones");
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

int remove(const api::JobAction& action, bool json) {
    return act<api::Remove>(action, json, "Removed", "still in the queue");
}

int hold(const api::JobAction& action, bool json) {
    return act<api::Hold>(action, json, "Held", "waiting or running");
}

int release(const api::JobAction& action, bool json) {
    return act<api::Release>(action, json, "Released", "held");
}

}  // namespace grid::cli
