#include "node/coordinator/matching.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "job/fencing.hpp"

namespace grid::node {
namespace {

// Beyond any machine, and small enough that sums cannot overflow.
constexpr double largest_request = 1e15;
constexpr std::int64_t scheduler_universe = 7;
constexpr std::int64_t local_universe = 12;

struct Kind {
    const char* request;
    const char* advertised;
    const char* command;
    std::int64_t job::Resources::*amount;
    std::uint64_t unit_bytes;  // 0 for a count
};

constexpr std::array<Kind, 4> kinds{{
    {"RequestCpus", "Cpus", "request_cpus", &job::Resources::cpus, 0},
    {"RequestMemory", "Memory", "request_memory", &job::Resources::memory_mb, mib},
    {"RequestDisk", "Disk", "request_disk", &job::Resources::disk_kb, kib},
    {"RequestGPUs", "GPUs", "request_gpus", &job::Resources::gpus, 0},
}};

classad::Context against(const Machine& machine, Millis wall) {
    return {.target = &machine.ad, .unix_time = wall / 1s, .seed = static_cast<std::uint64_t>(machine.id)};
}

std::optional<std::int64_t> whole_number(const classad::Value& value) {
    const auto number = value.number();
    if (!number || std::isnan(*number)) return std::nullopt;
    return static_cast<std::int64_t>(std::ceil(std::clamp(*number, -largest_request, largest_request)));
}

// Empty if the request is not a number. One that is undefined is no request.
std::optional<std::int64_t> requested(const Kind& kind, const Demand& demand,
                                      const classad::Context& context) {
    const classad::Value value = classad::evaluate_attribute(kind.request, demand.ad, context);
    if (value.get<classad::Undefined>() != nullptr) return 0;
    const auto amount = whole_number(value);
    return amount && *amount >= 0 ? amount : std::nullopt;
}

bool is_open_to(const Demand& demand, const Machine& machine) {
    return machine.total.cpus > 0 && (machine.only_owner.empty() || machine.only_owner == demand.owner) &&
           (demand.only_node == no_node || demand.only_node == machine.id);
}

// A sleeping machine freezes nothing, and on waking its jobs run for a moment before they can be stopped.
bool can_fence(const Machine& machine) { return machine.can_freeze && !machine.sleeps; }

std::string explain_fencing(const Machine& machine) {
    return fmt::format(
        "it has {}, but each machine that suits it {}", job::fence_attribute,
        machine.sleeps ? "is a desktop, which may sleep; add one with desktop=false"
                       : "is a desktop or runs a release that cannot freeze jobs; upgrade " + machine.name);
}

std::string show(const Kind& kind, std::int64_t amount) {
    if (kind.unit_bytes == 0) return std::to_string(amount);
    return format_size(std::min(static_cast<std::uint64_t>(amount), UINT64_MAX / kind.unit_bytes) *
                       kind.unit_bytes);
}

}  // namespace

Machine Machine::from(NodeId id, std::string name, const job::Attributes& attributes,
                      std::string only_owner) {
    Machine machine{id, std::move(name), job::to_ad(attributes), {}, std::move(only_owner)};
    for (const Kind& kind : kinds) {
        machine.total.*kind.amount =
            whole_number(classad::evaluate_attribute(kind.advertised, machine.ad)).value_or(0);
    }
    machine.sleeps = classad::evaluate_attribute("Desktop", machine.ad).is_true();
    return machine;
}

Demand Demand::from(const job::Attributes& shape, NodeId home) {
    Demand demand{.ad = job::to_ad(shape), .fenced = job::is_fenced(shape)};
    const classad::Value owner = classad::evaluate_attribute("Owner", demand.ad);
    if (const auto* name = owner.get<std::string>()) demand.owner = *name;
    demand.priority = whole_number(classad::evaluate_attribute("JobPrio", demand.ad)).value_or(0);
    const auto universe = whole_number(classad::evaluate_attribute("JobUniverse", demand.ad));
    if (universe == local_universe || universe == scheduler_universe) demand.only_node = home;
    return demand;
}

std::optional<Match> match(const Demand& demand, const Machine& machine, Millis wall) {
    if (!is_open_to(demand, machine) || (demand.fenced && !can_fence(machine))) return std::nullopt;
    const classad::Context context = against(machine, wall);
    const classad::Expr* requirements = demand.ad.find("Requirements");
    if (requirements != nullptr && !classad::evaluate(*requirements, demand.ad, context).is_true())
        return std::nullopt;

    Match found;
    for (const Kind& kind : kinds) {
        const auto amount = requested(kind, demand, context);
        if (!amount) return std::nullopt;
        found.needs.*kind.amount = *amount;
    }
    found.needs.cpus = std::max<std::int64_t>(found.needs.cpus, 1);
    if (!found.needs.fits_in(machine.total)) return std::nullopt;
    if (found.needs.memory_mb == 0)
        found.needs.memory_mb = machine.total.memory_mb / machine.total.cpus * found.needs.cpus;
    const double rank = classad::evaluate_attribute("Rank", demand.ad, context).number().value_or(0);
    found.rank = std::isnan(rank) ? 0 : rank;
    return found;
}

std::string explain_mismatch(const Demand& demand, const std::vector<const Machine*>& machines, Millis wall) {
    std::vector<const Machine*> left = machines;
    std::erase_if(left, [&](const Machine* machine) { return !is_open_to(demand, *machine); });
    if (left.empty())
        return fmt::format("no machine that is up takes jobs of {}; see `grid status`", demand.owner);

    const classad::Expr* requirements = demand.ad.find("Requirements");
    bool narrowed = false;
    for (const classad::Expr& clause :
         requirements != nullptr ? requirements->clauses() : std::vector<classad::Expr>{}) {
        const auto ruled_out = std::erase_if(left, [&](const Machine* machine) {
            return !classad::evaluate(clause, demand.ad, against(*machine, wall)).is_true();
        });
        if (left.empty()) {
            return fmt::format("no machine that is up meets {}the requirement {}",
                               narrowed ? "both the earlier clauses and " : "",
                               clause.text().substr(0, 1000));
        }
        narrowed = narrowed || ruled_out > 0;
    }
    if (demand.fenced) {
        const Machine& nearest = **std::ranges::min_element(left, {}, &Machine::sleeps);
        narrowed = std::erase_if(left, [](const Machine* each) { return !can_fence(*each); }) > 0 || narrowed;
        if (left.empty()) return explain_fencing(nearest);
    }
    for (const Kind& kind : kinds) {
        const Machine& largest =
            **std::ranges::max_element(left, {}, [&](auto* each) { return each->total.*kind.amount; });
        const auto amount = requested(kind, demand, against(largest, wall));
        if (!amount) return fmt::format("{} does not evaluate to a number from 0 up", kind.command);
        if (*amount > largest.total.*kind.amount) {
            return fmt::format("{} is {}, but the largest machine{} ({}) has {}", kind.command,
                               show(kind, *amount), narrowed ? " that meets the requirements" : "",
                               largest.name, show(kind, largest.total.*kind.amount));
        }
    }
    return "no one machine has all the cores, memory, disk and GPUs that it requests";
}

}  // namespace grid::node
