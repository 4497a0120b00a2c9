#include <span>

#include "cli/draining.hpp"
#include "cli/restarts.hpp"
#include "cli/slurm/commands.hpp"
#include "cli/slurm/nodes.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::slurm {
namespace {

constexpr const char* scontrol_usage =
    "scontrol update nodename=HOST state=drain|fail|down|resume reason=TEXT";

Error not_understood(const std::string& what) {
    return usage_error(what, fmt::format("type {}", scontrol_usage));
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
            throw not_understood(
                fmt::format("scontrol cannot update \"{}\"; a reason with spaces needs quotes", word));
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

}  // namespace

int scontrol(const Words& words) {
    const std::string verb = words.empty() ? "" : lower(words.front());
    if (verb == "--help" || verb == "help") {
        print(fmt::format("Usage: {}\n", scontrol_usage));
    } else if (verb == "update") {
        apply_update(parse_update(std::span(words).subspan(1)));
    } else {
        throw not_understood("grid's scontrol only updates nodes");
    }
    return 0;
}

}  // namespace grid::cli::slurm
