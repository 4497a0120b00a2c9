// grid invite, status and config.

#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/table.hpp"
#include "node/api/client.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

std::string memory_text(std::int64_t megabytes) {
    return format_size(static_cast<std::uint64_t>(std::max<std::int64_t>(0, megabytes)) * mib);
}

void print_nodes(const api::Status::Reply& pool) {
    Table table({"NODE", "STATE", "ROLE", "FREE CPUS", "FREE MEMORY", "ADDRESS", "NOTE"});
    std::int64_t cpus = 0;
    std::int64_t free_cpus = 0;
    for (const api::NodeStatus& node : pool.nodes) {
        table.add({node.name, node.state, node.name == pool.coordinator ? "coordinator" : node.role,
                   fmt::format("{} of {}", node.free_cpus, node.cpus),
                   fmt::format("{} of {}", memory_text(node.free_memory_mb), memory_text(node.memory_mb)),
                   node.address, node.reason});
        if (node.state != "ready") continue;
        cpus += node.cpus;
        free_cpus += node.free_cpus;
    }
    print(table.take());
    print(fmt::format("\n{}; {} of {} CPUs free on the ready ones\n", counted(pool.nodes.size(), "node"),
                      free_cpus, cpus));
}

}  // namespace

int invite(const api::Invite& request) {
    const auto reply = api::Client(api::node_folder()).call(request);
    print(reply.token + "\n");
    return 0;
}

int status(bool json) {
    const auto pool = api::Client(api::node_folder()).call(api::Status{});
    json ? print_json(pool) : print_nodes(pool);
    warn(pool.warning);
    return 0;
}

int config(const api::Config& request, bool json) {
    const auto reply = api::Client(api::node_folder()).call(request);
    if (json) {
        print_json(reply.settings);
        return 0;
    }
    Table table({"SETTING", "VALUE"});
    for (const auto& [key, value] : reply.settings) table.add({key, value});
    print(table.take());
    return 0;
}

}  // namespace grid::cli
