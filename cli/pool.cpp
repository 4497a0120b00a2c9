// grid invite, status and config.

#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "cli/table.hpp"
#include "node/api/client.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

constexpr std::ptrdiff_t zone_column = 6;

std::string memory_text(std::int64_t megabytes) {
    return format_size(static_cast<std::uint64_t>(std::max<std::int64_t>(0, megabytes)) * mib);
}

std::string or_dash(const std::string& text) { return text.empty() ? "-" : text; }

std::string note_on(const api::NodeStatus& node) {
    if (!node.desktop) return node.reason;
    return node.reason.empty() ? "desktop" : "desktop; " + node.reason;
}

void print_nodes(const api::Status::Reply& pool) {
    const bool zoned = std::ranges::any_of(pool.nodes, [](const auto& node) { return !node.zone.empty(); });
    const auto row = [zoned](Table::Row cells) {
        if (!zoned) cells.erase(cells.begin() + zone_column);
        return cells;
    };
    Table table(
        row({"NODE", "STATE", "ROLE", "FREE CPUS", "FREE MEMORY", "ADDRESS", "ZONE", "VERSION", "NOTE"}));
    std::int64_t cpus = 0;
    std::int64_t free_cpus = 0;
    for (const api::NodeStatus& node : pool.nodes) {
        table.add(row({node.name, node.state, node.name == pool.coordinator ? "coordinator" : node.role,
                       fmt::format("{} of {}", node.free_cpus, node.cpus),
                       fmt::format("{} of {}", memory_text(node.free_memory_mb), memory_text(node.memory_mb)),
                       node.address, or_dash(node.zone), or_dash(node.version), note_on(node)}));
        if (node.state != "ready") continue;
        cpus += node.cpus;
        free_cpus += node.free_cpus;
    }
    print(table.take());
    print(fmt::format("\n{}; {} of {} CPUs free on the ready ones\n", counted(pool.nodes.size(), "node"),
                      free_cpus, cpus));
    if (!pool.survives.empty()) print(printable(pool.survives) + '\n');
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
    for (const std::string& risk : pool.risks) warn(risk);
    return 0;
}

int config(const api::Config& request, bool json) {
    const auto reply = api::Client(api::node_folder()).call(request);
    warn(reply.warning);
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
