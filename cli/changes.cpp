// grid rm, hold, release, retry and edit.

#include "cli/commands.hpp"
#include "cli/job_settings.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "job/terms.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

Error none_eligible(const std::vector<std::string>& named, std::string_view eligible) {
    const std::string ids = join(named, " ");
    return {fmt::format("no job of {} {}", ids, eligible),
            fmt::format("`grid jobs {}` shows their states", ids)};
}

template <class Request>
int act(const api::JobAction& action, bool json, std::string_view done, std::string_view eligible) {
    api::Client client(api::node_folder());
    if (!action.person.empty()) {
        try {
            require_new_pool(client, "telling people apart");
        } catch (Error& error) {
            if (error.code == "invalid") error.cure = "name the ids, or add --everyone; or " + error.cure;
            throw;
        }
    }
    const auto reply = client.call(Request{action});
    if (reply.changed == 0 && !action.all) throw none_eligible(action.ids, eligible);
    const std::string whose = action.person.empty() ? "" : fmt::format(" of {}'s", action.person);
    json ? print_json(reply) : print(fmt::format("{} {}{}.\n", done, counted(reply.changed, "job"), whose));
    return 0;
}

struct EditResult {
    std::uint64_t changed = 0, unchanged = 0;
    GRID_FIELDS(changed, unchanged)
};

}  // namespace

int remove(const api::JobAction& action, bool json) {
    return act<api::Remove>(action, json, "Removed", "is still in the queue");
}

int hold(const api::JobAction& action, bool json) {
    return act<api::Hold>(action, json, "Held", "is waiting or running");
}

int release(const api::JobAction& action, bool json) {
    return act<api::Release>(action, json, "Released", "is held");
}

int retry(const api::JobChange& change, bool json) {
    const auto reply = api::Client(api::node_folder()).call(api::Retry{change});
    if (reply.changed == 0) throw none_eligible(change.ids, "has failed, or was held by the pool");
    json ? print_json(api::JobAction::Reply{reply.changed})
         : print(fmt::format("Queued {} again.\n", counted(reply.changed, "job")));
    warn(reply.warning);
    return 0;
}

int edit(const api::JobChange& change, bool json) {
    api::Client client(api::node_folder());
    const auto reply = client.call(api::Edit{change});
    // These are the batch's, whatever its jobs are doing.
    const bool only_terms =
        std::ranges::all_of(change.attributes, [](const auto& each) { return job::is_term(each.first); });
    if (reply.changed == 0 && !only_terms) {
        Error error = none_eligible(change.ids, "is waiting or held");
        error.cure = "`grid hold` a running job first, or `grid retry` one that has failed; " + error.cure;
        throw Error(error);
    }
    const api::BatchSummary named = total_of(summaries(client, {change.ids}));
    const EditResult result{reply.changed, named.jobs - std::min<std::uint64_t>(named.jobs, reply.changed)};
    if (json) {
        print_json(result);
    } else {
        const std::string rest =
            fmt::format("; {} could not be changed, having started or ended", result.unchanged);
        print(
            fmt::format("Changed {}{}.\n", counted(result.changed, "job"), result.unchanged > 0 ? rest : ""));
    }
    warn(reply.warning);
    // The pool itself releases the jobs that it held for what they waited for.
    const bool frees = change.attributes.contains(job::attribute::after) ||
                       change.attributes.contains(job::attribute::after_any);
    if (named.held > 0 && !frees) {
        say(fmt::format("{} still held; `grid release {}` lets {} run",
                        named.held == 1 ? "1 job is" : counted(named.held, "job") + " are",
                        join(change.ids, " "), named.held == 1 ? "it" : "them"));
    }
    return 0;
}

}  // namespace grid::cli
