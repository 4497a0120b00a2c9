// What the job asks of a machine.

#include <algorithm>
#include <cctype>

#include "base/number.hpp"
#include "base/units.hpp"
#include "job/dialects/htcondor/commands.hpp"
#include "job/dialects/htcondor/values.hpp"

namespace grid::job::htcondor {
namespace {

// "undefined" is HTCondor's way to ask for nothing in particular.
std::optional<Setting> find_request(Draft& job, Names names) {
    auto setting = job.find_or_inherit(names);
    if (setting && same_ignoring_case(setting->text, "undefined")) return std::nullopt;
    return setting;
}

// A number or an expression. One that can never be a number would leave the job waiting for ever.
std::string amount(Draft& job, const Setting& setting) {
    std::string source = setting.expression();
    const classad::Value value = constant(setting.text);
    if (value.number().value_or(0) < 0) setting.refuse("which is negative", "ask for 0 or more");
    if (value.get<std::string>() != nullptr) {
        job.warn(setting, "string",
                 fmt::format("{} is a string, not a number; remove the quotes", setting.name));
    }
    return source;
}

// Digits and then letters, such as 1.5 GB.
bool looks_like_size(std::string_view text) {
    const std::size_t end = text.find_first_not_of("0123456789.");
    if (end == 0 || text.empty()) return false;
    const std::string_view unit = end == std::string_view::npos ? "" : trim(text.substr(end));
    return std::ranges::all_of(unit, [](unsigned char c) { return std::isalpha(c) != 0; });
}

// In whole units, rounded up.
std::string size_in(std::uint64_t unit, Draft& job, const Setting& setting) {
    if (!looks_like_size(setting.text)) return amount(job, setting);
    const std::uint64_t bytes = located(setting.place, [&] { return parse_size(setting.text, unit); });
    return std::to_string((bytes + unit - 1) / unit);
}

std::vector<std::string> memory_sizes(Draft& job, const Setting& setting) {
    std::vector<std::string> sizes;
    for (const std::string_view piece : split_at_commas(setting.text)) {
        sizes.push_back(size_in(mib, job, {setting.name, std::string(piece), setting.place}));
    }
    return sizes;
}

// "11.2" as major * 1000 + minor * `minor_scale`. A number that is already in that form stays.
std::int64_t cuda_version(const Setting& setting, std::int64_t minor_scale) {
    constexpr std::int64_t major_scale = 1000;
    const auto parts = split_list(setting.text, ".");
    const auto major = parts.empty() ? std::nullopt : parse_number<std::int64_t>(parts[0]);
    const auto minor = parts.size() == 2 ? parse_number<std::int64_t>(parts[1]) : 0;
    if (parts.size() == 1 && major >= major_scale) return *major;
    if (parts.size() > 2 || major < 0 || major >= major_scale || minor < 0 || minor >= major_scale) {
        setting.refuse("which is not a version", "write one such as 12.4");
    }
    return *major * major_scale + *minor * minor_scale;
}

bool mentions(const std::string& source, std::string_view name) {
    const auto names = classad::Expr::parse(source).references().names;
    return std::ranges::any_of(names,
                               [&](const std::string& used) { return same_ignoring_case(used, name); });
}

void set_gpu_properties(Draft& job) {
    const auto required = job.find_or_inherit({"require_gpus", "RequireGPUs"});
    const std::string own = required ? required->expression() : "";
    std::vector<std::string> clauses;
    const auto limit = [&](std::string_view attribute, std::string source, std::string_view property,
                           std::string_view comparison) {
        job.set(attribute, std::move(source));
        // The user's own test of a property takes the place of the limit.
        if (required && mentions(own, property)) return;
        clauses.push_back(fmt::format("{} {} {}", property, comparison, attribute));
    };
    if (const auto least = job.find_or_inherit({"gpus_minimum_capability", "GPUsMinCapability"})) {
        limit("GPUsMinCapability", least->expression(), "Capability", ">=");
    }
    if (const auto most = job.find_or_inherit({"gpus_maximum_capability", "GPUsMaxCapability"})) {
        limit("GPUsMaxCapability", most->expression(), "Capability", "<=");
    }
    if (const auto memory = job.find_or_inherit({"gpus_minimum_memory", "GPUsMinMemory"})) {
        limit("GPUsMinMemory", size_in(mib, job, *memory), "GlobalMemoryMb", ">=");
    }
    if (const auto runtime = job.find_or_inherit({"gpus_minimum_runtime", "GPUsMinRuntime"})) {
        limit("GPUsMinRuntime", std::to_string(cuda_version(*runtime, 10)), "MaxSupportedVersion", ">=");
    }
    if (required) {
        const bool binds_loosely = own.find("||") != std::string::npos || own.find(':') != std::string::npos;
        clauses.insert(clauses.begin(), binds_loosely && !clauses.empty() ? "(" + own + ")" : own);
    }
    if (!clauses.empty()) job.set("RequireGPUs", join(clauses, " && "));
}

}  // namespace

void set_cpus(Draft& job) {
    const auto cpus = find_request(job, {"request_cpus", "RequestCpus"});
    job.set("RequestCpus", cpus ? amount(job, *cpus) : "1");
}

void set_memory(Draft& job) {
    std::vector<std::string> retries;
    if (const auto memory = find_request(job, {"request_memory", "RequestMemory"})) {
        retries = memory_sizes(job, *memory);
        job.set("RequestMemory", retries.front());
        if (retries.size() > 1) {
            job.warn(
                *memory, "list",
                fmt::format("{} is a list of sizes to try, and starts at {} MiB; a fraction takes a point",
                            shown(memory->text), printable(retries.front())));
        }
        retries.erase(retries.begin());
    }
    if (const auto sizes = job.find_or_inherit({"retry_request_memory"})) retries = memory_sizes(job, *sizes);
    if (!retries.empty()) job.set("RetryRequestMemory", "{" + join(retries, ", ") + "}");
    if (const auto most = job.find_or_inherit({"retry_request_memory_max"})) {
        job.set("MaxRequestMemory", size_in(mib, job, *most));
    }
    if (const auto increase = job.find_or_inherit({"retry_request_memory_increase"})) {
        const std::string step = size_in(mib, job, *increase);
        job.set("NextRequestMemory", looks_like_size(increase->text) ? "RequestMemory + " + step : step);
    }
}

void set_disk(Draft& job) {
    if (const auto disk = find_request(job, {"request_disk", "RequestDisk"})) {
        job.set("RequestDisk", size_in(kib, job, *disk));
    }
}

void set_gpus(Draft& job) {
    if (const auto version = job.find_or_inherit({"cuda_version", "CUDAVersion"})) {
        job.set_integer("CUDAVersion", cuda_version(*version, 1));
    }
    const auto gpus = find_request(job, {"request_gpus", "RequestGPUs"});
    if (!gpus) return;
    job.set("RequestGPUs", amount(job, *gpus));
    set_gpu_properties(job);
}

void set_custom_request(Draft& job, std::string_view command) {
    const std::string_view resource = command.substr(command.find('_') + 1);
    // HTCondor takes the last four for slips of the pen, not for resources, and leaves them unused.
    for (const std::string_view known :
         {"cpus", "memory", "disk", "gpus", "cpu", "gpu", "gpu_memory", "gpus_memory"}) {
        if (same_ignoring_case(resource, known)) return;
    }
    const auto setting = find_request(job, {command});
    if (!setting) return;
    const std::string attribute = fmt::format("Request{}", resource);
    if (!classad::is_attribute_name(attribute)) {
        setting->refuse("but a resource cannot have that name", "use letters, digits and underscores");
    }
    if (const std::string meant = nearest_command(command, 2); !meant.empty()) {
        const std::string cure = fmt::format("did you mean {}?", meant);
        if (constant(setting->text).get<classad::ErrorValue>() != nullptr) {
            setting->refuse("which is not an amount of a custom resource", cure);
        }
        job.warn(*setting, "resource", fmt::format("{} asks for a custom resource; {}", command, cure));
    }
    job.set(attribute, setting->expression());
}

void set_matching(Draft& job) {
    if (const auto requirements = job.find({"requirements"}))
        job.set("Requirements", requirements->expression());
    if (const auto rank = job.find({"rank", "preferences"})) job.set("Rank", rank->expression());
}

}  // namespace grid::job::htcondor
