// How people write the pool's settings.

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "job/paths.hpp"
#include "store/pool/roster.hpp"

namespace grid::store {
namespace {

// Several renewals must fit into one lease.
constexpr Millis shortest_lease = 1s;
// Every node keeps the settings, and they travel in one message.
constexpr std::size_t max_allowances = 1000, max_who_bytes = 200, max_notify_bytes = 4 * kib;
constexpr std::size_t max_list_bytes = 4 * kib;
constexpr double least_weight = 0.001, greatest_weight = 1'000'000;

struct Known {
    std::string_view name;
    std::uint32_t format;
    bool is_allowance = false;
};
constexpr std::array<Known, 20> known{
    {{"admins", 1},          {"carry_files", 4},     {"first_cluster", 4},  {"folder_quota", 6},
     {"gpu_idle", 4},        {"half_life", 3},       {"history", 2},        {"insecure_registries", 4},
     {"lease", 1},           {"limit", 4},           {"max_cpus", 3, true}, {"max_gpus", 3, true},
     {"max_time", 3, true},  {"memory_doubling", 3}, {"notify", 3},         {"quota", 2},
     {"shared_accounts", 4}, {"shared_folders", 4},  {"submitters", 1},     {"weight", 3, true}}};

std::string in_quotes(std::string_view text) { return '"' + printable(text.substr(0, 80)) + '"'; }
bool is_none(std::string_view value) { return same_ignoring_case(trim(value), "none"); }

const Known& setting_named(std::string_view name) {
    const std::string_view stem = name.substr(0, name.find('.'));
    const auto* found = std::ranges::find(known, stem, &Known::name);
    if (found != known.end() && (stem == name || found->is_allowance || stem == "limit")) return *found;
    if (found != known.end())
        throw Error{fmt::format("{} is the same for everyone", stem), fmt::format("set plain {}", stem)};

    std::vector<std::string> names;
    names.reserve(known.size());
    for (const Known& each : known) names.emplace_back(each.name);
    const auto nearest = nearest_name(stem, names);
    throw Error{"the pool has no setting " + in_quotes(name),
                nearest ? fmt::format("did you mean {}?", *nearest)
                        : "its settings are " + join(names, ", ") +
                              "; a node's are changed with `grid config set --nodes EXPR KEY VALUE`"};
}

template <class Number>
Number number_from(std::string_view text, Number least, Number most, std::string_view what,
                   const char* cure) {
    text = trim(text);
    if (const auto number = parse_number(text, least, most)) return *number;
    throw Error{fmt::format("{} is not {}", in_quotes(text), what), cure};
}

Millis second_or_more(std::string_view name, const std::string& value, std::string_view example) {
    const Millis duration = parse_duration(value);
    if (duration >= 1s) return duration;
    throw Error{fmt::format("a {} of {} is too short", name, value),
                fmt::format("use 1s or more, such as {}", example)};
}

bool switch_from(const std::string& value) {
    const std::string word = lower(trim(value));
    if (word == "true" || word == "on" || word == "yes") return true;
    if (word == "false" || word == "off" || word == "no") return false;
    throw Error{in_quotes(value) + " is neither true nor false", "write one of those"};
}

std::string who_in(const std::string& name) {
    const std::size_t dot = name.find('.');
    if (dot == std::string::npos) return "";
    const std::string who = name.substr(dot + 1);
    if (who.empty() || who.size() > max_who_bytes || who.front() == '/' || who.back() == '/' ||
        printable(who) != who) {
        throw Error{
            in_quotes(who) + " names no account or person",
            fmt::format("write {0}.ACCOUNT or {0}.ACCOUNT/PERSON; * stands for each", name.substr(0, dot))};
    }
    return who == "*" ? "" : who;
}

void set_allowance(std::map<std::string, Allowance>& all, std::string_view field, const std::string& who,
                   const std::string& value) {
    Allowance one = all.contains(who) ? all.at(who) : Allowance{};
    const auto set = [&](auto& place, const auto& parse) {
        place.reset();
        if (!is_none(value)) place = parse();
    };
    if (field == "weight") {
        set(one.weight, [&] {
            return number_from(value, least_weight, greatest_weight, "a weight",
                               "give a number from 0.001 to 1000000, or none");
        });
    } else if (field == "max_time") {
        set(one.max_time, [&] { return second_or_more(field, value, "2d"); });
    } else {
        set(field == "max_cpus" ? one.max_cpus : one.max_gpus, [&] {
            return number_from<std::int64_t>(value, 0, INT32_MAX, "a count",
                                             "give a whole number from 0, or none");
        });
    }
    if (!one.weight && !one.max_cpus && !one.max_gpus && !one.max_time) return void(all.erase(who));
    if (!all.contains(who) && all.size() >= max_allowances) {
        throw Error{fmt::format("{} accounts and people have settings of their own, which is the limit",
                                max_allowances),
                    "set some to none, or use * for each person of an account", "too_large"};
    }
    all[who] = one;
}

void set_limit(std::map<std::string, double>& limits, const std::string& setting, const std::string& value) {
    const std::string name = lower(setting.substr(std::min(setting.size(), sizeof "limit")));
    if (name.empty() || name.size() > max_who_bytes ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.") != std::string::npos)
        throw Error{in_quotes(setting) + " names no concurrency limit",
                    "write limit.NAME, with letters, digits, _ and ."};
    if (is_none(value)) return void(limits.erase(name));
    if (!limits.contains(name) && limits.size() >= max_allowances)
        throw Error{fmt::format("the pool has {} concurrency limits, which is the most", max_allowances),
                    "set some to none", "too_large"};
    limits[name] = number_from(value, 0.0, 1e9, "an amount", "give a number from 0, or none");
}

Allowance first_of(const std::map<std::string, Allowance>& all, std::initializer_list<std::string> whos) {
    Allowance found;
    for (const std::string& who : whos) {
        const auto next = all.find(who);
        if (next == all.end()) continue;
        if (!found.weight) found.weight = next->second.weight;
        if (!found.max_cpus) found.max_cpus = next->second.max_cpus;
        if (!found.max_gpus) found.max_gpus = next->second.max_gpus;
        if (!found.max_time) found.max_time = next->second.max_time;
    }
    return found;
}

std::vector<std::string> list_from(std::string_view setting, std::string_view value) {
    if (value.size() <= max_list_bytes) return split_list(is_none(value) ? "" : value, ",\n");
    throw Error{fmt::format("{} is longer than {}", setting, format_size(max_list_bytes)), "list fewer",
                "too_large"};
}

std::vector<std::string> registries_from(const std::string& value) {
    std::vector<std::string> registries = list_from("insecure_registries", lower(value));
    for (const std::string& registry : registries) {
        if (registry.find_first_of("/ ") != std::string::npos)
            throw Error{in_quotes(registry) + " is not a registry",
                        "write HOST or HOST:PORT, with commas between"};
    }
    return registries;
}

}  // namespace

std::vector<std::string> parse_folders(std::string_view setting, std::string_view typed) {
    // The sandbox has its own.
    constexpr std::array reserved{"/proc", "/sys", "/dev", "/etc", "/run/grid"};
    std::vector<std::string> folders = list_from(setting, typed);
    for (std::string& folder : folders) {
        folder = folder.starts_with('/') ? job::normal_path(folder) : folder;
        const auto overlaps = [&](const char* own) {
            return job::is_within(own, folder) ||
                   (job::is_within(folder, own) && !folder.starts_with("/dev/shm/"));
        };
        if (!folder.starts_with('/') || printable(folder) != folder ||
            std::ranges::any_of(reserved, overlaps)) {
            throw Error{
                fmt::format("{} cannot be among {}", in_quotes(folder), setting),
                "give whole paths with commas between, apart from /, /dev, /etc, /proc, /run and /sys"};
        }
    }
    return folders;
}

Allowance PoolSettings::allowance_of(const std::string& account) const {
    return allowances.empty() ? Allowance{} : first_of(allowances, {account, ""});
}

Allowance PoolSettings::allowance_of(const std::string& account, const std::string& person) const {
    if (allowances.empty()) return {};
    return first_of(allowances, {account + '/' + person, "*/" + person, account + "/*", "*/*"});
}

void PoolSettings::set(const std::string& name, const std::string& value) {
    if (const Known& setting = setting_named(name); setting.is_allowance) {
        set_allowance(allowances, setting.name, who_in(name), value);
    } else if (setting.name == "limit") {
        set_limit(limits, name, value);
    } else if (name == "first_cluster") {
        // Some tools keep it in an int.
        first_cluster = number_from<std::uint64_t>(value, 1, 2'000'000'000, "a cluster's number",
                                                   "give a whole number from 1 to 2000000000");
    } else if (name == "lease") {
        lease = parse_duration(value);
        if (lease < shortest_lease) throw Error{"a lease of " + value + " is too short", "use 1s or more"};
    } else if (name == "admins") {
        admins = split_list(value);
    } else if (name == "submitters") {
        submitters = split_list(value);
    } else if (name == "quota") {
        quota = is_none(value) ? no_quota : parse_size(value, mib);
        if (quota == 0)
            throw Error{"a quota of 0 would refuse every job", "give a size such as 100G, or none"};
    } else if (name == "folder_quota") {
        folder_quota = is_none(value) ? no_quota : parse_size(value, mib);
    } else if (name == "history") {
        history = second_or_more(name, value, "30d");
    } else if (name == "half_life") {
        half_life = second_or_more(name, value, "1d");
    } else if (name == "memory_doubling") {
        memory_doubling = switch_from(value);
    } else if (name == "shared_folders") {
        shared_folders = parse_folders(name, value);
    } else if (name == "shared_accounts") {
        shared_accounts = switch_from(value);
    } else if (name == "insecure_registries") {
        insecure_registries = registries_from(value);
    } else if (name == "carry_files") {
        carry_files = switch_from(value);
    } else if (name == "gpu_idle") {
        gpu_idle = second_or_more(name, value, "10m");
    } else {
        if (value.size() > max_notify_bytes || value.find('\0') != std::string::npos) {
            throw Error{
                fmt::format("a notify command may have up to {}, and no NUL", format_size(max_notify_bytes)),
                "put it in a script, and name that"};
        }
        notify = is_none(value) ? "" : trim(value);
    }
}

Settings PoolSettings::shown() const {
    Settings all{{"lease", format_duration(lease)},
                 {"admins", join(admins, ",")},
                 {"history", format_duration(history)},
                 {"quota", quota == no_quota ? "none" : format_size(quota)},
                 {"folder_quota", folder_quota == no_quota ? "none" : format_size(folder_quota)},
                 {"submitters", join(submitters, ",")},
                 {"half_life", format_duration(half_life)},
                 {"memory_doubling", memory_doubling ? "true" : "false"},
                 {"notify", notify},
                 {"shared_folders", join(shared_folders, ",")},
                 {"shared_accounts", shared_accounts ? "true" : "false"},
                 {"insecure_registries", join(insecure_registries, ",")},
                 {"gpu_idle", format_duration(gpu_idle)},
                 {"carry_files", carry_files ? "true" : "false"},
                 {"first_cluster", std::to_string(first_cluster)},
                 {"weight", "1"},
                 {"max_cpus", "none"},
                 {"max_gpus", "none"},
                 {"max_time", "none"}};
    for (const auto& [name, amount] : limits) all["limit." + name] = fmt::format("{}", amount);
    for (const auto& [who, one] : allowances) {
        const std::string suffix = who.empty() ? "" : '.' + who;
        if (one.weight) all["weight" + suffix] = fmt::format("{}", *one.weight);
        if (one.max_cpus) all["max_cpus" + suffix] = std::to_string(*one.max_cpus);
        if (one.max_gpus) all["max_gpus" + suffix] = std::to_string(*one.max_gpus);
        if (one.max_time) all["max_time" + suffix] = format_duration(*one.max_time);
    }
    return all;
}

PoolSettings Roster::settings_with(const Settings& changes) const {
    PoolSettings changed = settings;
    for (const auto& [name, value] : changes) {
        require_format(setting_named(name).format, "the setting " + printable(name.substr(0, 80)));
        changed.set(name, value);
    }
    return changed;
}

}  // namespace grid::store
