#include "cli/condor/jobs.hpp"
#include <ctime>
#include <deque>
#include "cli/output.hpp"
#include "job/terms.hpp"

namespace grid::cli::condor {
namespace {

// With what HTCondor's scripts look for.
classad::Ad as_htcondors(job::PlainAd ad) {
    for (const char* name : {"RemoteHost", "LastRemoteHost"}) {
        if (const std::string node = text_in(ad, name); !node.empty()) ad[name] = {"slot1@" + node};
    }
    if (ad.contains(job::attribute::dag) && status_of(ad) == JobStatus::idle)
        ad["JobStatus"] = {static_cast<std::int64_t>(JobStatus::running)};
    if (ad.contains("MemoryProvisioned")) ad.try_emplace("RequestMemory", ad.at("MemoryProvisioned"));
    const std::string home = text_in(ad, "SubmitHost");
    ad.insert({{"MyType", {"Job"}},
               {"TargetType", {"Machine"}},
               {"JobPrio", {std::int64_t{0}}},
               {"ExitBySignal", {false}},
               {"ServerTime", {std::int64_t{std::time(nullptr)}}},
               {"User", {text_in(ad, "Owner") + '@' + home}},
               {"GlobalJobId", {fmt::format("{}#{}#{}", home, id_text(ad), number_in(ad, "QDate"))}}});
    return to_classad(ad);
}

bool is_queued(const classad::Ad& ad) {
    if (state_of(ad) == JobStatus::completed)
        return integer_of(ad, "GridLeftInQueue") != 0 && integer_of(ad, "LeaveJobInQueue") != 0;
    return state_of(ad) != JobStatus::removed;
}

template <class Request>
bool each_ad(api::Client& client, Request request, const Visit& visit) {
    request.name_expressions = true;
    do {
        api::JobPage page = client.call(request);
        warn_if_stale(page.warning);
        for (job::PlainAd& ad : page.jobs) {
            if (!visit(as_htcondors(std::move(ad)))) return false;
        }
        request.after = page.next;
    } while (!request.after.empty());
    return true;
}

void each_named(api::Client& client, const Choice& choice, const Visit& visit) {
    Arguments ids;
    for (const job::Selector& id : choice.ids) ids.push_back(id.text());
    try {
        each_ad(client, api::Jobs{ids}, visit);
    } catch (const Error& error) {
        if (error.code != "not_found") throw;
        std::erase_if(ids, [&](const std::string& id) { return !exists(client, job::Selector::parse(id)); });
        if (!ids.empty()) each_ad(client, api::Jobs{ids}, visit);
    }
}

}  // namespace

void Choice::add(const std::string& operand) {
    const bool is_id = !operand.empty() && operand.find_first_not_of("0123456789.") == std::string::npos;
    // Some tools keep the full stop of condor_submit's last line.
    is_id ? ids.push_back(
                job::Selector::parse(operand.substr(0, operand.size() - (operand.ends_with('.') ? 1 : 0))))
          : owners.push_back(operand);
}

bool Choice::accepts(const classad::Ad& ad) const {
    const job::JobId job = id_of(ad);
    const auto names_it = [&](const job::Selector& id) {
        return id.batch == job.batch && id.proc.value_or(job.proc) == job.proc;
    };
    const auto owns_it = [&](const std::string& name) {
        return name == text_of(ad, "Owner") || name == text_of(ad, "User");
    };
    return (owners.empty() || std::ranges::any_of(owners, owns_it) || std::ranges::any_of(ids, names_it)) &&
           constraints.accept(ad);
}

void each_queued(api::Client& client, const Choice& choice, const std::string& only, const Visit& visit) {
    const Visit offer = [&](const classad::Ad& ad) {
        return !is_queued(ad) || !choice.accepts(ad) || visit(ad);
    };
    if (!choice.ids.empty() && choice.owners.empty()) return each_named(client, choice, offer);
    const bool all_users = choice.all_users || !choice.owners.empty();
    std::deque<classad::Ad> left;
    const auto keep = [&](const classad::Ad& ad) {
        if (state_of(ad) != JobStatus::completed) return false;  // the pool's release leaves none
        left.push_back(ad);
        return true;
    };
    if (only.empty()) each_ad(client, api::Jobs{.all_users = all_users, .only = "left"}, keep);
    const bool wants_more =
        each_ad(client, api::Jobs{.all_users = all_users, .only = only}, [&](const classad::Ad& ad) {
            for (; !left.empty() && id_of(left.front()) < id_of(ad); left.pop_front()) {
                if (!offer(left.front())) return false;
            }
            return offer(ad);
        });
    if (wants_more) std::ranges::find_if_not(left, offer);
}

void each_finished(api::Client& client, const Choice& choice, const Visit& visit) {
    const Visit offer = [&](const classad::Ad& ad) {
        return is_queued(ad) || !choice.accepts(ad) || visit(ad);
    };
    if (choice.ids.empty() || !choice.owners.empty())
        return void(each_ad(client, api::History{.all_users = true}, offer));
    std::deque<classad::Ad> named;
    each_named(client, choice, [&](const classad::Ad& ad) {
        if (!is_queued(ad)) named.push_front(ad);
        return true;
    });
    std::ranges::stable_sort(named, std::greater{},
                             [](const classad::Ad& ad) { return integer_of(ad, "EnteredCurrentStatus"); });
    std::ranges::find_if_not(named, offer);
}

bool exists(api::Client& client, const job::Selector& id) {
    try {
        client.call(api::Batches{{id.text()}});
        return true;
    } catch (const Error& error) {
        if (error.code != "not_found") throw;
        return false;
    }
}

job::JobId id_of(const classad::Ad& ad) {
    return {static_cast<job::BatchId>(integer_of(ad, "ClusterId")),
            static_cast<job::Proc>(integer_of(ad, "ProcId"))};
}

JobStatus state_of(const classad::Ad& ad) { return static_cast<JobStatus>(integer_of(ad, "JobStatus")); }

char letter_of(const classad::Ad& ad) {
    return std::string_view("UIRXCH>S").at(static_cast<std::size_t>(state_of(ad)));
}

std::string arguments_text(const classad::Ad& ad) {
    return printable(text_of(ad, ad.find("Arguments") != nullptr ? "Arguments" : "Args"));
}

}  // namespace grid::cli::condor
