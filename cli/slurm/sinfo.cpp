#include <getopt.h>

#include <set>

#include "cli/restarts.hpp"
#include "cli/slurm/commands.hpp"
#include "cli/slurm/nodes.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::slurm {
namespace {

constexpr const char* sinfo_usage =
    "sinfo [-h] [-N] [-R] [-n HOSTS] [-o FORMAT], with %N %n %E %t %T %c %m %P or %D";
constexpr std::size_t max_field_width = 1000;

struct Listing {
    std::optional<std::string> hosts, format;
    bool header = true, only_reasons = false, help = false;
};

Listing parse_listing(Words words) {
    constexpr std::array<option, 7> options{{{"noheader", no_argument, nullptr, 'h'},
                                             {"Node", no_argument, nullptr, 'N'},
                                             {"list-reasons", no_argument, nullptr, 'R'},
                                             {"nodes", required_argument, nullptr, 'n'},
                                             {"format", required_argument, nullptr, 'o'},
                                             {"help", no_argument, nullptr, 'H'}}};
    words.insert(words.begin(), "sinfo");
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    const int argc = static_cast<int>(words.size());
    Listing listing;
    opterr = 0;
    for (int letter = 0;
         (letter = getopt_long(argc, argv.data(), "hNRn:o:", options.data(), nullptr)) != -1;) {
        if (letter == '?')
            throw usage_error(
                fmt::format("sinfo cannot follow {}", join({words.begin() + 1, words.end()}, " ")),
                fmt::format("type {}", sinfo_usage));
        if (letter == 'h') listing.header = false;
        if (letter == 'R') listing.only_reasons = true;
        if (letter == 'H') listing.help = true;
        if (letter == 'n') listing.hosts = optarg;
        if (letter == 'o') listing.format = optarg;
    }
    if (optind < argc)
        throw usage_error(fmt::format("sinfo takes no word like {}", argv[optind]),
                          fmt::format("type {}", sinfo_usage));
    return listing;
}

// In short, and in full.
std::pair<std::string, std::string> state_of(const api::NodeStatus& node) {
    if (node.state == "down" || node.state == "suspect") return {"down*", "down*"};
    if (!reasons_of(node).empty() && node.jobs > 0) return {"drng", "draining"};
    if (!reasons_of(node).empty()) return {"drain", "drained"};
    if (node.state != "ready" || node.free_cpus == node.cpus) return {"idle", "idle"};
    if (node.free_cpus == 0) return {"alloc", "allocated"};
    return {"mix", "mixed"};
}

// Its heading, and its value.
std::pair<const char*, std::string> field_of(char letter, const api::NodeStatus& node) {
    switch (letter) {
        case 'N': return {"NODELIST", node.name};
        case 'n': return {"HOSTNAMES", node.name};
        case 'E': return {"REASON", reasons_of(node).empty() ? "none" : join(reasons_of(node), ";")};
        case 't': return {"STATE", state_of(node).first};
        case 'T': return {"STATE", state_of(node).second};
        case 'c': return {"CPUS", std::to_string(node.cpus)};
        case 'm': return {"MEMORY", std::to_string(node.memory_mb)};
        case 'P': return {"PARTITION", "grid*"};
        case 'D': return {"NODES", "1"};
        default:
            throw usage_error(fmt::format("sinfo has no field %{}", letter),
                              fmt::format("type {}", sinfo_usage));
    }
}

// A field is %[.][WIDTH]LETTER; the dot puts it to the right.
std::string line_of(const std::string& format, const api::NodeStatus& node, bool heading) {
    std::string line;
    for (std::size_t at = 0; at < format.size(); ++at) {
        const auto letter =
            format[at] == '%' ? format.find_first_not_of(".0123456789", at + 1) : std::string::npos;
        if (letter == std::string::npos) {
            line += format[at];
            continue;
        }
        const auto [title, value] = field_of(format[letter], node);
        const std::string text = heading ? title : printable(value);
        const bool right = format[at + 1] == '.';
        const auto width =
            std::min<std::size_t>(std::strtoul(&format[at + (right ? 2 : 1)], nullptr, 10), max_field_width);
        line += width == 0 ? text
                : right    ? fmt::format("{:>{}.{}}", text, width, width)
                           : fmt::format("{:{}.{}}", text, width, width);
        at = letter;
    }
    return line + '\n';
}

}  // namespace

int sinfo(const Words& words) {
    const Listing listing = parse_listing(words);
    if (listing.help) {
        print(fmt::format("Usage: {}\n", sinfo_usage));
        return 0;
    }
    const std::string format = listing.format.value_or("%20N %8t %E"), header = line_of(format, {}, true);
    api::Client client(api::node_folder());
    const api::Status::Reply pool = call_through_restart(client, api::Status{});
    std::set<const api::NodeStatus*> named;
    for (const std::string& host : expand_hosts(listing.hosts.value_or("")))
        named.insert(find_node(pool, host));
    if (listing.header) print(header);
    for (const api::NodeStatus& node : pool.nodes) {
        if ((!listing.hosts || named.contains(&node)) && (!listing.only_reasons || !reasons_of(node).empty()))
            print(line_of(format, node, false));
    }
    return 0;
}

}  // namespace grid::cli::slurm
