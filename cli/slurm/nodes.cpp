#include "cli/slurm/nodes.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

namespace grid::cli::slurm {
namespace {

constexpr std::size_t max_hosts = 10'000, max_host_list_bytes = 64 * kib, max_ranges_in_name = 4;

void expand_name(const std::string& name, Words& hosts) {
    const auto open = name.find('['), close = name.find(']');
    if (hosts.size() >= max_hosts)
        throw usage_error(fmt::format("the list has more than {} hosts", max_hosts), "name fewer");
    if (open == std::string::npos && close == std::string::npos) return hosts.push_back(name);
    if (close == std::string::npos || close < open ||
        static_cast<std::size_t>(std::ranges::count(name, '[')) > max_ranges_in_name)
        throw usage_error(fmt::format("\"{}\" is not a list of hosts", name),
                          "write it like lab[01-04,07],gpu1");
    for (const std::string& range : split_list(name.substr(open + 1, close - open - 1))) {
        const std::string first = range.substr(0, range.find('-'));
        const std::uint32_t last = parse_count(range.substr(range.find('-') + 1), parse_count(first, 0));
        for (std::uint64_t number = parse_count(first, 0); number <= last; ++number)
            expand_name(
                fmt::format("{}{:0{}}{}", name.substr(0, open), number, first.size(), name.substr(close + 1)),
                hosts);
    }
}

std::string_view short_form(std::string_view host) { return host.substr(0, host.find('.')); }

}  // namespace

Words expand_hosts(std::string_view list) {
    if (list.size() > max_host_list_bytes)
        throw usage_error("the list of hosts is too long", "use ranges, as in lab[01-40]");
    std::string spaced(list);
    bool in_range = false;
    for (char& letter : spaced) {
        if (letter == '[' || letter == ']') in_range = letter == '[';
        if (letter == ',' && !in_range) letter = ' ';
    }
    Words hosts;
    for (const std::string& name : split_list(spaced, " \t\r\n")) expand_name(name, hosts);
    return hosts;
}

const api::NodeStatus* find_node(const api::Status::Reply& pool, const std::string& host) {
    std::array<char, HOST_NAME_MAX + 1> own{};
    gethostname(own.data(), HOST_NAME_MAX);
    const bool is_here = host == "localhost" || same_ignoring_case(short_form(host), short_form(own.data()));
    for (const std::string_view name :
         {std::string_view(host), short_form(host), std::string_view(is_here ? pool.node : host)}) {
        const auto found = std::ranges::find_if(
            pool.nodes, [&](const auto& node) { return same_ignoring_case(node.name, name); });
        if (found != pool.nodes.end()) return &*found;
    }
    return nullptr;
}

Words reasons_of(const api::NodeStatus& node) {
    if (node.state == "ready" || node.state == "owner") return {};
    Words reasons = split_list(node.reason, ";");
    const char *own = std::getenv("GRID_CHECK_REASONS"), *checked = std::getenv("GRID_NODE");
    if (own == nullptr || checked == nullptr || node.name != checked) return reasons;
    for (const std::string& reason : split_list(own, ";")) std::erase(reasons, reason);
    return reasons;
}

}  // namespace grid::cli::slurm
