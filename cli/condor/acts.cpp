// condor_rm, condor_hold, condor_release and condor_vacate_job.
#include <unistd.h>
#include <span>
#include "cli/condor/jobs.hpp"
#include "cli/job_settings.hpp"
#include "cli/output.hpp"
#include "cli/progress.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::condor {
namespace {

constexpr std::size_t ids_per_request = 10'000;

struct Wording {
    const char *command, *verb, *done;
    const char* unfit;  // of a job that is in the queue
};

template <class Request>
class Act {
public:
    Act(const Wording& wording, const Arguments& words)
        : wording_(wording), flags_(wording.command, "[CLUSTER | CLUSTER.PROC | OWNER]...", words) {
        flags_.flag("a|ll", "all your jobs; for root, everyone's", all_);
        flags_.option("r|eason", "TEXT", "why", [this](const std::string& text) { reason_ = text; });
        if (std::is_same_v<Request, api::Remove>)
            flags_.flag("forcex", "succeed for jobs that are removed already", forces_);
        choice_.constraints.add_flag(flags_);
        flags_.parse([this](const std::string& operand) { choice_.add(operand); });
    }

    int run() {
        const Arguments& constraints = choice_.constraints.sources();
        const bool has_operands = !choice_.ids.empty() || !choice_.owners.empty();
        if (!all_ && !has_operands && constraints.empty()) {
            complain("You did not specify any jobs\n" + flags_.usage());
            return exit_failed;
        }
        if (static_cast<int>(all_) + static_cast<int>(has_operands) + static_cast<int>(!constraints.empty()) >
            1)
            throw Error{"jobs are chosen in more than one way",
                        "give -all, or a constraint, or ids and owners"};
        const bool is_root = geteuid() == 0;
        if (all_) tell(act_on_all(is_root), "");
        if (!constraints.empty()) {
            choice_.all_users = is_root;
            tell(act_on(choice_),
                 fmt::format(" matching constraint ({})", printable(join(constraints, " && "))));
        }
        for (const std::string& owner : choice_.owners)
            tell(act_on({.owners = {owner}}), fmt::format(" of user \"{}\"", printable(owner)));
        for (const job::Selector& id : choice_.ids)
            id.proc ? act_on_job(id) : tell(act_on_id(id), fmt::format(" in cluster {}", id.batch));
        return failed_ ? exit_failed : 0;
    }

private:
    std::uint64_t ask(api::JobAction action) {
        action.reason = reason_.empty() ? fmt::format("via {}", wording_.command) : reason_;
        try {
            // Jobs leave the queue as soon as they are removed, so there is nothing to force.
            return forces_ ? 0 : client_.call(Request{std::move(action)}).changed;
        } catch (const Error& error) {
            if (error.code != "not_found" && error.code != "denied") throw;
            denied_ = error.code == "denied";
            return 0;
        }
    }

    bool act_on_all(bool everyones) {
        const std::string person = named_person();
        const bool changed = !everyones && ask({.all = true, .person = person}) > 0;
        Arguments ids;
        for (const api::BatchSummary& batch :
             everyones ? summaries(client_, {.all_users = true}) : std::vector<api::BatchSummary>{})
            ids.push_back(std::to_string(batch.cluster));
        // Their batches may have finished.
        each_queued(client_, {.all_users = everyones}, "left", [&](const classad::Ad& ad) {
            if (everyones || person.empty() || text_of(ad, "Person") == person)
                ids.push_back(id_of(ad).text());
            return true;
        });
        return act_on_ids(ids) || changed;
    }

    bool act_on(const Choice& choice) {
        Arguments ids;
        each_queued(client_, choice, "", [&](const classad::Ad& ad) {
            ids.push_back(id_of(ad).text());
            return true;
        });
        return act_on_ids(ids);
    }

    bool act_on_ids(std::span<const std::string> ids) {
        std::uint64_t changed = 0;
        for (std::size_t at = 0; at < ids.size(); at += ids_per_request) {
            const auto some = ids.subspan(at, std::min(ids_per_request, ids.size() - at));
            changed += ask({{some.begin(), some.end()}});
        }
        return changed > 0;
    }

    bool act_on_id(const job::Selector& id) {
        denied_ = false;
        if (forces_) return exists(client_, id) && !is_in_queue(id);
        if (ask({{id.text()}}) > 0) return true;
        // HTCondor would hold again a cluster that is held for another reason.
        constexpr std::int64_t by_user = 1;
        const auto is_held_otherwise = [](const classad::Ad& ad) {
            return integer_of(ad, "HoldReasonCode") > by_user;
        };
        return std::is_same_v<Request, api::Hold> && !id.proc && !denied_ &&
               any_queued(id, is_held_otherwise);
    }

    bool any_queued(const job::Selector& id, bool (*is_wanted)(const classad::Ad&)) {
        bool found = false;
        each_queued(client_, {{id}}, "", [&](const classad::Ad& ad) {
            found = is_wanted(ad);
            return !found;
        });
        return found;
    }

    bool is_in_queue(const job::Selector& id) {
        return any_queued(id, [](const classad::Ad&) { return true; });
    }

    void act_on_job(const job::Selector& id) {
        if (act_on_id(id)) return print(fmt::format("Job {} {}\n", id.text(), done()));
        failed_ = true;
        const char* unfit = forces_ ? "not in `X' state to be forcibly removed" : wording_.unfit;
        complain(denied_ ? fmt::format("\nPermission denied to {} job {}\n", wording_.verb, id.text())
                         : fmt::format("\nJob {} {}\n", id.text(), is_in_queue(id) ? unfit : "not found"));
    }

    const char* done() const { return forces_ ? "removed locally (remote state unknown)" : wording_.done; }

    void tell(bool changed, const std::string& which) {
        failed_ |= !changed;
        changed ? print(fmt::format("All jobs{} have been {}\n", which, done()))
                : complain(fmt::format("\nCouldn't find/{} all jobs{}\n", wording_.verb, which));
    }

    Wording wording_;
    Flags flags_;
    api::Client client_{api::node_folder()};
    Choice choice_;
    std::string reason_;
    bool all_ = false, forces_ = false, denied_ = false, failed_ = false;
};

}  // namespace

int remove(const Arguments& words) {
    return Act<api::Remove>({"condor_rm", "remove", "marked for removal", "not found"}, words).run();
}
int hold(const Arguments& words) {
    return Act<api::Hold>({"condor_hold", "hold", "held", "already held"}, words).run();
}
int release(const Arguments& words) {
    return Act<api::Release>({"condor_release", "release", "released", "not held to be released"}, words)
        .run();
}
int vacate(const Arguments& words) {
    return Act<api::Vacate>({"condor_vacate_job", "vacate", "vacated", "not running to be vacated"}, words)
        .run();
}

}  // namespace grid::cli::condor
