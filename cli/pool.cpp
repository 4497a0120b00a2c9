// grid status, config and usage.

#include <cmath>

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

std::string note_on(const api::NodeStatus& node) {
    std::vector<std::string> notes;
    if (node.desktop)
        notes.push_back(node.why_desktop.empty() ? "desktop"
                                                 : fmt::format("desktop, since {}", node.why_desktop));
    if (node.limited) notes.emplace_back("limited");
    if (!node.reason.empty()) notes.push_back(node.reason);
    if (node.state != "ready" && node.jobs > 0) notes.push_back("still has " + counted(node.jobs, "job"));
    if (!node.gpus.empty()) {
        const auto free = std::ranges::count_if(
            node.gpus, [](const auto& gpu) { return gpu.job.empty() && gpu.holder.empty(); });
        notes.push_back(fmt::format("{} of {} free", free, counted(node.gpus.size(), "GPU")));
    }
    notes.insert(notes.end(), node.notes.begin(), node.notes.end());
    return join(notes, "; ");
}

void print_nodes(const api::Status::Reply& pool) {
    const bool zoned = std::ranges::any_of(pool.nodes, [](const auto& node) { return !node.zone.empty(); });
    const auto row = [zoned](Table::Row cells) {
        if (!zoned) cells.erase(cells.begin() + zone_column);
        return cells;
    };
    Table table(
        row({"NODE", "STATE", "ROLE", "FREE CPUS", "FREE MEMORY", "ADDRESS", "ZONE", "VERSION", "NOTE"}),
        {"ADDRESS", "VERSION", "ZONE", "ROLE"});
    std::int64_t cpus = 0;
    std::int64_t free_cpus = 0;
    for (const api::NodeStatus& node : pool.nodes) {
        table.add(row({node.name, node.state, node.name == pool.coordinator ? "coordinator" : node.role,
                       fmt::format("{} of {}", node.free_cpus, node.cpus),
                       fmt::format("{} of {}", memory_text(node.free_memory_mb), memory_text(node.memory_mb)),
                       node.address, or_dash(node.zone), or_dash(node.version), note_on(node)}),
                  {{"STATE", node.state == "ready"  ? Colour::green
                             : node.state == "down" ? Colour::red
                                                    : Colour::yellow}});
        if (node.state != "ready") continue;
        cpus += node.cpus;
        free_cpus += node.free_cpus;
    }
    print(table.take());
    print(fmt::format("\n{}; {} of {} CPUs free on the ready ones\n", counted(pool.nodes.size(), "node"),
                      free_cpus, cpus));
    if (!pool.survives.empty()) print(printable(pool.survives) + '\n');
}

std::string hours_text(double seconds) {
    const double hours = seconds / 3600;
    return seconds == 0 ? "-" : fmt::format("{:.{}f}", hours, hours < 1 ? 3 : hours < 100 ? 1 : 0);
}

std::string percent_text(std::optional<double> fraction) {
    return fraction ? fmt::format("{:.0f}%", *fraction * 100) : "-";
}

std::string limits_text(const api::UsageRow& row) {
    std::vector<std::string> limits;
    if (row.max_cpus) limits.push_back(counted(static_cast<std::uint64_t>(*row.max_cpus), "core"));
    if (row.max_gpus) limits.push_back(counted(static_cast<std::uint64_t>(*row.max_gpus), "GPU"));
    if (row.max_time)
        limits.push_back(format_duration(Millis(std::llround(*row.max_time * 1000))) + " a job");
    return limits.empty() ? "" : "at most " + join(limits, ", ");
}

void print_usage(const std::vector<api::UsageRow>& rows) {
    constexpr double mb_per_gb = 1024;
    Table table({"WHO", "CORE-H", "GPU-H", "GIB-H", "BUSY", "RUN", "WAIT", "CORES", "SHARE", "LATELY",
                 "WEIGHT", "NOTE"},
                {"GIB-H", "CORES", "WAIT", "LATELY", "BUSY", "WEIGHT", "GPU-H", "RUN"});
    for (const api::UsageRow& row : rows) {
        table.add({row.person ? "  " + (row.person->empty() ? "(unnamed)" : *row.person) : row.owner,
                   hours_text(row.cpu_seconds), hours_text(row.gpu_seconds),
                   hours_text(row.memory_mb_seconds / mb_per_gb), percent_text(row.efficiency),
                   count_or_dash(row.running), count_or_dash(row.waiting),
                   count_or_dash(static_cast<std::uint64_t>(row.cpus)), percent_text(row.share),
                   percent_text(row.past_share), fmt::format("{:g}", row.weight), limits_text(row)},
                  {{"WHO", row.person ? Colour::none : Colour::bold}});
    }
    print(table.take());
}

}  // namespace

int usage(const api::Usage& request, bool json) {
    const auto reply = api::Client(api::node_folder()).call(request);
    warn(reply.warning);
    json ? print_json(reply.rows) : print_usage(reply.rows);
    if (!json && reply.rows.empty()) say("no job has run in that time; --since 30d looks further back");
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
    // A value that is cut would mislead.
    Table table({"SETTING", "VALUE"}, {}, std::nullopt);
    for (const auto& [key, value] : reply.settings) table.add({key, value});
    print(table.take());
    return 0;
}

}  // namespace grid::cli
