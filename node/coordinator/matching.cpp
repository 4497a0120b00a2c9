#include "node/coordinator/matching.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"
#include "job/fencing.hpp"
#include "job/terms.hpp"

namespace grid::node {
namespace {

// Beyond any machine, and small enough that sums cannot overflow.
constexpr double largest_request = 1e15;
constexpr std::int64_t scheduler_universe = 7;
constexpr std::int64_t local_universe = 12;
// Explanations take the first so many clauses one by one, and quote so much of each.
constexpr std::size_t max_clauses = 32, max_quoted_bytes = 1000, max_named = 3;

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

bool has_enough(const Kind& kind, const Demand& demand, const Machine& machine, Millis wall) {
    const auto amount = requested(kind, demand, against(machine, wall));
    return amount && *amount <= machine.total.*kind.amount;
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

std::vector<classad::Expr> clauses_of(const Demand& demand) {
    const classad::Expr* requirements = demand.ad.find("Requirements");
    if (requirements == nullptr) return {};
    std::vector<classad::Expr> clauses = requirements->clauses();
    if (clauses.size() > max_clauses) {
        clauses.erase(clauses.begin() + max_clauses, clauses.end());
        clauses.push_back(*requirements);
    }
    return clauses;
}

bool meets(const classad::Expr& clause, const Demand& demand, const Machine& machine, Millis wall) {
    return classad::evaluate(clause, demand.ad, against(machine, wall)).is_true();
}

// The two sides of a plain comparison, or nothing.
std::vector<classad::Expr> sides_of(const classad::Expr& clause) {
    const std::vector<std::string> sides = split_list(clause.text(), "<>=");
    try {
        if (sides.size() == 2) return {classad::Expr::parse(sides[0]), classad::Expr::parse(sides[1])};
    } catch (const Error&) {
        return {};
    }
    return {};
}

// Names the machine that fails this clause by the least, and then passes the most other tests.
std::string explain_clause(const classad::Expr& clause, const Demand& demand,
                           const std::vector<const Machine*>& machines, Millis wall) {
    std::vector<std::string> names = clause.references().target_names;
    std::erase_if(names, [&](const std::string& name) {
        return demand.ad.find(name) != nullptr && machines.front()->ad.find(name) == nullptr;
    });
    names.resize(std::min(names.size(), max_named));
    const std::vector<classad::Expr> sides = sides_of(clause);
    const std::vector<Test> tests = tests_of(demand, wall);
    const auto distance = [&](const Machine& machine) {
        const auto side = [&](std::size_t i) {
            return classad::evaluate(sides[i], demand.ad, against(machine, wall)).number().value_or(NAN);
        };
        const double gap = sides.empty() ? NAN : std::abs(side(0) - side(1));
        return std::tuple{
            std::ranges::count_if(names, [&](auto& name) { return machine.ad.find(name) == nullptr; }),
            std::isnan(gap) ? INFINITY : gap,
            std::ranges::count_if(tests, [&](const Test& test) { return !test.passes(machine); })};
    };
    const Machine* nearest = machines.front();
    auto least = distance(*nearest);
    for (const Machine* machine : machines) {
        if (const auto own = distance(*machine); own < least)
            std::tie(nearest, least) = std::pair{machine, own};
    }
    for (std::string& name : names)
        name += " is " + classad::evaluate_attribute(name, nearest->ad).text().substr(0, max_quoted_bytes);
    return fmt::format("{}; the nearest is {}{}{}", clause.text().substr(0, max_quoted_bytes), nearest->name,
                       names.empty() ? "" : ", where ", join(names, " and "));
}

// Empty if none of the machines would match even if it took jobs.
std::string explain_closed(const Demand& demand, const std::vector<const Machine*>& machines, Millis wall) {
    std::vector<std::string> states;
    for (const Machine* machine : machines) {
        if (!machine->closed.empty() && match(demand, *machine, wall))
            states.push_back(fmt::format("{} is {}", machine->name, machine->closed));
    }
    if (states.empty()) return "";
    if (states.size() > max_named) {
        states[max_named] = fmt::format("and {} more; see `grid status`", states.size() - max_named);
        states.resize(max_named + 1);
    }
    return "no machine that matches it takes jobs now: " + join(states, ", ");
}

std::string explain_never(const Demand& demand, std::vector<const Machine*> left, Millis wall) {
    std::erase_if(left, [&](const Machine* machine) { return !is_open_to(demand, *machine); });
    if (left.empty())
        return fmt::format("no machine that is up takes jobs of {}; see `grid status`", demand.owner);

    bool narrowed = false;
    for (const classad::Expr& clause : clauses_of(demand)) {
        const std::vector<const Machine*> before = left;
        std::erase_if(left, [&](const Machine* machine) { return !meets(clause, demand, *machine, wall); });
        if (left.empty()) {
            return fmt::format("no machine meets {}the requirement {}",
                               narrowed ? "both the earlier clauses and " : "",
                               explain_clause(clause, demand, before, wall));
        }
        narrowed = narrowed || left.size() < before.size();
    }
    if (demand.fenced) {
        const Machine& nearest = **std::ranges::min_element(left, {}, &Machine::sleeps);
        narrowed = std::erase_if(left, [](const Machine* each) { return !can_fence(*each); }) > 0 || narrowed;
        if (left.empty()) return explain_fencing(nearest);
    }
    const auto shortfall = [&](const Kind& kind, const std::string& among) -> std::string {
        const Machine& largest =
            **std::ranges::max_element(left, {}, [&](auto* each) { return each->total.*kind.amount; });
        const auto amount = requested(kind, demand, against(largest, wall));
        if (!amount) return fmt::format("{} does not evaluate to a number from 0 up", kind.command);
        if (*amount <= largest.total.*kind.amount) return "";
        return fmt::format("{} is {}, but the largest machine{} ({}) has {}", kind.command,
                           show(kind, *amount), among, largest.name, show(kind, largest.total.*kind.amount));
    };
    for (const Kind& kind : kinds) {
        std::string reason = shortfall(kind, narrowed ? " that meets the requirements" : "");
        if (!reason.empty()) return reason;
    }
    for (const Kind& kind : kinds) {
        std::string reason = shortfall(kind, " that meets its other requests");
        if (!reason.empty()) return reason;
        std::erase_if(left, [&](const Machine* each) { return !has_enough(kind, demand, *each, wall); });
        if (left.empty()) break;
    }
    return "no one machine has all that it requests";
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
    const classad::Value gpus = classad::evaluate_attribute("RequestGPUs", demand.ad);
    demand.wants_gpus = demand.ad.find("RequestGPUs") != nullptr && whole_number(gpus) != 0;
    demand.time_limit = job::time_limit_of(demand.ad);
    const classad::Value avoided = classad::evaluate_attribute(job::attribute::avoid, demand.ad);
    if (const auto* names = avoided.get<std::string>()) demand.avoided = split_list(*names);
    return demand;
}

bool Demand::avoids(const Machine& machine) const {
    return std::ranges::any_of(avoided,
                               [&](const auto& name) { return same_ignoring_case(name, machine.name); });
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
    if (found.needs.memory_mb == 0) {
        found.needs.memory_mb = machine.total.memory_mb / machine.total.cpus * found.needs.cpus;
        if (found.needs.gpus > 0) found.extra_memory_mb = gpu_memory_mb(machine.total) * found.needs.gpus;
    }
    const double rank = classad::evaluate_attribute("Rank", demand.ad, context).number().value_or(0);
    found.rank = std::isnan(rank) ? 0 : rank;
    return found;
}

std::vector<Test> tests_of(const Demand& demand, Millis wall) {
    std::vector<Test> tests;
    // One that has never been heard from fails only the last test.
    const auto add = [&](std::string what, bool implied, std::function<bool(const Machine&)> passes) {
        tests.push_back({std::move(what),
                         [passes = std::move(passes)](const Machine& machine) {
                             return machine.ad.size() == 0 || passes(machine);
                         },
                         implied});
    };
    add("takes no such jobs", true,
        [&demand](const Machine& machine) { return is_open_to(demand, machine); });
    for (const classad::Expr& clause : clauses_of(demand)) {
        add(clause.text().substr(0, max_quoted_bytes), false,
            [&demand, clause, wall](const Machine& machine) { return meets(clause, demand, machine, wall); });
    }
    if (demand.fenced) add(job::fence_attribute, false, can_fence);
    for (const Kind& kind : kinds) {
        const classad::Expr* request = demand.ad.find(kind.request);
        if (request == nullptr) continue;
        const auto amount = whole_number(classad::evaluate(*request, demand.ad, {.unix_time = wall / 1s}));
        add(fmt::format("{} = {}", kind.command,
                        amount >= 0 ? show(kind, *amount) : request->text().substr(0, max_quoted_bytes)),
            amount == 0, [&demand, &kind, wall](const Machine& machine) {
                return has_enough(kind, demand, machine, wall);
            });
    }
    tests.push_back(
        {"is down, drained or benched", [](const Machine& machine) { return machine.closed.empty(); }, true});
    return tests;
}

std::string explain_mismatch(const Demand& demand, const std::vector<const Machine*>& machines, Millis wall) {
    if (std::string closed = explain_closed(demand, machines, wall); !closed.empty()) return closed;
    const auto unknown =
        std::ranges::count_if(machines, [](const Machine* each) { return each->ad.size() == 0; });
    return explain_never(demand, machines, wall) +
           (unknown == 0 ? "" : fmt::format(" (nothing is known of {} that cannot be reached)", unknown));
}

}  // namespace grid::node
