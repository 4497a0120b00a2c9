#include <span>

#include "cli/compat.hpp"
#include "cli/draining.hpp"
#include "cli/restarts.hpp"
#include "cli/slurm/commands.hpp"
#include "cli/slurm/fields.hpp"
#include "cli/slurm/nodes.hpp"
#include "cli/suggestions.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::slurm {
namespace {

constexpr const char* scontrol_usage =
    "Usage: scontrol update nodename=HOSTS state=drain|fail|down|resume [reason=TEXT]\n"
    "       scontrol show hostnames [HOSTS]\n"
    "       scontrol [-o] show job [ID]\n"
    "       scontrol hold|release ID...\n";

Error not_understood(const std::string& what, const std::optional<std::string>& guess = {}) {
    return usage_error(what, guess.value_or("type `scontrol --help`"));
}

struct Update {
    std::string hosts, state, reason;
};

Update parse_update(std::span<const std::string> words) {
    Update update;
    for (const std::string& word : words) {
        const auto equals = word.find('=');
        const std::string key = equals == std::string::npos ? "" : lower(word.substr(0, equals));
        std::string value = word.substr(equals + 1);
        // Scripts often quote a reason twice.
        if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"'))
            value = value.substr(1, value.size() - 2);
        if (key == "nodename" || key == "node") {
            update.hosts = value;
        } else if (key == "state") {
            update.state = lower(value);
        } else if (key == "reason") {
            update.reason = value;
        } else {
            throw not_understood(fmt::format(
                "scontrol cannot update \"{}\"; {}", word,
                key.starts_with("job") ? "`grid edit` changes a job" : "a reason with spaces needs quotes"));
        }
    }
    return update;
}

// Scripts send back what sinfo showed. Some of that passes by itself, and must not become a lasting reason.
std::string new_reasons(const std::string& text, const api::NodeStatus& node) {
    Words given = split_list(text, ";");
    std::erase(given, "none");
    if (given.empty()) throw not_understood("a drain needs a reason");
    const std::string last = given.back();
    for (const std::string& shown : reasons_of(node)) std::erase(given, shown);
    return given.empty() ? last : join(given, ";");
}

void apply_update(const Update& update) {
    const std::string& state = update.state;
    const bool resumes = state == "resume" || state == "undrain" || state == "idle";
    if (!resumes && state != "drain" && state != "fail" && state != "failing" && state != "down")
        throw not_understood(state.empty() ? "no state is given"
                                           : fmt::format("a node cannot have the state \"{}\"", state));
    const Words hosts = expand_hosts(update.hosts);
    if (hosts.empty()) throw not_understood("no node is named");

    api::Client client(api::node_folder());
    const api::Status::Reply pool = call_through_restart(client, api::Status{});
    for (const std::string& host : hosts) {
        if (find_node(pool, host) == nullptr)
            throw Error(fmt::format("the pool has no node named \"{}\"", host), "`sinfo` lists them",
                        "not_found");
    }
    for (const std::string& host : hosts) {
        const api::NodeStatus& node = *find_node(pool, host);
        resumes ? void(resume_node(client, node.name))
                : drain_node(client, node.name, new_reasons(update.reason, node));
    }
}

void show_job(const std::string& ids, bool on_one_line) {
    JobFilter filter;
    filter.add_ids(ids);
    api::Client client(api::node_folder());
    each_chosen(client, filter, [&](const job::PlainAd& ad) {
        const Words lines{
            fmt::format("JobId={} JobName={}", job_id_of(ad), job_name_of(ad)),
            fmt::format("UserId={} Partition={}", text_in(ad, "Owner"), queue_of(ad)),
            fmt::format("JobState={} ExitCode={}", state_of_job(ad).name, exit_code_of(ad)),
            fmt::format("RunTime={} TimeLimit={}", duration_text(number_in(ad, "RemoteWallClockTime"), false),
                        time_limit_text(ad, false)),
            fmt::format("SubmitTime={} StartTime={} EndTime={}", time_of(ad, "QDate"),
                        time_of(ad, "JobCurrentStartDate"), time_of(ad, "CompletionDate")),
            fmt::format("NodeList={} NumNodes={} NumCPUs={}", join(hosts_in(ad), ","), machines_of(ad),
                        cpus_of(ad)),
            "WorkDir=" + text_in(ad, "Iwd"),
            "StdErr=" + text_in(ad, "Err"),
            "StdOut=" + text_in(ad, "Out")};
        for (const std::string& line : lines)
            print((&line == &lines.front() ? "" : on_one_line ? " " : "\n   ") + printable(line));
        print(on_one_line ? "\n" : "\n\n");
    });
}

void show(const Words& words, bool on_one_line) {
    const std::string what = words.size() > 1 ? lower(words[1]) : "";
    const char* own = std::getenv("SLURM_JOB_NODELIST");
    if (what == "job" || what == "jobid") return show_job(words.size() > 2 ? words[2] : "", on_one_line);
    if (what != "hostnames" && what != "hostname")
        throw not_understood("grid's scontrol shows only hostnames and jobs",
                             did_you_mean("scontrol show", what, {"hostnames", "job"}));
    if (words.size() < 3 && own == nullptr) throw not_understood("no hosts are named, and this is no job");
    for (const std::string& host : expand_hosts(words.size() > 2 ? words[2] : own))
        print(printable(host) + '\n');
}

template <class Action>
void act_on_jobs(const Words& words) {
    JobFilter filter;
    for (const std::string& list : std::span(words).subspan(1)) filter.add_ids(list);
    if (filter.ids.empty()) throw not_understood("no job is named");
    api::Client client(api::node_folder());
    Action request;
    for (const job::scripts::ScriptId& id : filter.ids) request.ids.push_back(selector_of(client, id).text());
    call_through_restart(client, request);
}

}  // namespace

int scontrol(const Words& typed) {
    Words words = typed;
    const bool on_one_line = std::erase(words, "-o") + std::erase(words, "--oneliner") > 0;
    const std::string verb = words.empty() ? "" : lower(words.front());
    if (verb == "help" || verb == "-h" || std::ranges::count(words, "--help") > 0) {
        print(scontrol_usage + example_of("scontrol"));
    } else if (verb == "update") {
        apply_update(parse_update(std::span(words).subspan(1)));
    } else if (verb == "show") {
        show(words, on_one_line);
    } else if (verb == "hold" || verb == "release") {
        verb == "hold" ? act_on_jobs<api::Hold>(words) : act_on_jobs<api::Release>(words);
    } else {
        throw not_understood(
            verb.empty() ? "scontrol is not told what to do" : "grid's scontrol cannot " + verb,
            did_you_mean("scontrol", verb, {"update", "show", "hold", "release"}));
    }
    return 0;
}

}  // namespace grid::cli::slurm
