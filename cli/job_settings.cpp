#include "cli/job_settings.hpp"

#include <array>
#include <cstdlib>

#include "base/number.hpp"
#include "cli/restarts.hpp"
#include "cli/suggestions.hpp"
#include "job/gang.hpp"
#include "job/runs.hpp"
#include "job/terms.hpp"
#include "node/api/report_messages.hpp"

namespace grid::cli {
namespace {

constexpr std::size_t max_person_bytes = 64;
constexpr const char* retries_attribute = "JobMaxRetries";

// Each turns what was typed into ClassAd text.
template <std::uint32_t least>
std::string as_count(const std::string& text) {
    return std::to_string(parse_count(text, least));
}

// Rounded up. A bare number counts in that unit, as in a submit file.
template <std::uint64_t unit>
std::string as_size(const std::string& text) {
    return std::to_string((parse_size(text, unit) + unit - 1) / unit);
}

std::string as_seconds(const std::string& text) {
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(parse_duration(text)).count();
    if (seconds == 0) throw Error("no job can run in no time", "give a limit such as 90s or 2h");
    return std::to_string(seconds);
}

std::string as_integer(const std::string& text) {
    if (const auto number = parse_number<std::int32_t>(text)) return std::to_string(*number);
    throw Error(fmt::format("\"{}\" is not a whole number", text), "write one such as 10 or -5");
}

std::string as_expression(const std::string& text) { return classad::Expr::parse(text).text(); }

std::string as_ids(const std::string& text) {
    if (text == "none") return classad::quote("");
    Words ids = split_list(text, ", \t\n");
    // An unset shell variable must not let the jobs start at once.
    if (ids.empty()) throw Error("no id is given", "name batches or jobs with commas, such as 7,8.0");
    for (std::string& id : ids) id = job::Selector::parse(id).text();
    return classad::quote(join(ids, ","));
}

std::string as_names(const std::string& text) { return classad::quote(join(split_list(text, ", "), ",")); }

struct Setting {
    const char* flag;
    const char* type;
    const char* help;
    const char* attribute;
    const char* command;  // in a submit file
    std::string (*source)(const std::string&);
    bool for_run = true, for_submit = true;
    bool needs_new_pool = false;

    bool is_list() const { return source == as_ids || source == as_names; }
};

constexpr std::array<Setting, 12> settings{{
    {"--cpus", "N", "Cores", "RequestCpus", "request_cpus", as_count<1>},
    {"--memory", "SIZE", "Memory, such as 2G; a bare number is MiB", "RequestMemory", "request_memory",
     as_size<mib>},
    {"--disk", "SIZE", "Scratch space, such as 500M; a bare number is KiB", "RequestDisk", "request_disk",
     as_size<kib>},
    {"--gpus", "N", "GPUs", "RequestGPUs", "request_gpus", as_count<0>},
    {"--time", "DURATION", "The longest that one attempt may run, such as 2h", job::attribute::time_limit,
     "allowed_execute_duration", as_seconds, true, true, true},
    {"--requirements", "EXPR", "What the machine must satisfy", "Requirements", "requirements", as_expression,
     true, false},
    {"--avoid", "NODES", "Machines to use only if no other matches, with commas", job::attribute::avoid,
     "avoid", as_names, false, false},
    {"--priority", "N", "Higher goes first among your own jobs", "JobPrio", "priority", as_integer},
    {"--retries", "N", "Run a job that fails again, at most this often", retries_attribute, "max_retries",
     as_count<0>, true, true, true},
    {"--after", "IDS", "Start once these batches or jobs have succeeded", job::attribute::after, "after",
     as_ids, true, true, true},
    {"--after-any", "IDS", "Start once these have ended, in any way", job::attribute::after_any, "after_any",
     as_ids, true, true, true},
    {"--max-running", "N", "Run at most this many of the batch's jobs at once", job::attribute::max_running,
     "max_materialize", as_count<1>, false, true, true},
}};

void take(const Setting& setting, const std::string& text, job::Attributes& attributes) {
    std::string source = setting.source(text);
    std::string& held = attributes[setting.attribute];
    const bool adds = setting.is_list() && held.size() > 2 && source.size() > 2;
    held = adds ? fmt::format("{},{}", held.substr(0, held.size() - 1), source.substr(1)) : std::move(source);
}

// Such as 2 * RequestCpus, where a plain amount is usual. A word alone is a slip.
bool is_formula(const std::string& text) { return text.find_first_of("*+(?") != std::string::npos; }

// A submit file's command would otherwise become an attribute that nothing reads.
void refuse_command(const std::string& name) {
    if (name != lower(name)) return;
    Words commands;
    for (const Setting& setting : settings) commands.emplace_back(setting.command);
    const auto nearest = likely_name(name, commands);
    throw Error(fmt::format("{} is not a setting that can be changed", name),
                nearest ? fmt::format("did you mean {}?", *nearest)
                        : fmt::format("use one of {}; or write +{}=VALUE for an attribute of your own",
                                      join(commands, ", "), name));
}

// What max_retries makes of it in a submit file.
std::string exit_rule(const job::Batch& batch) {
    if (job::has_attribute(batch, "OnExitRemove") && !batch.shared.contains("OnExitRemove")) {
        throw Error("--retries cannot be added to an on_exit_remove that differs between jobs",
                    "write max_retries in the submit file");
    }
    const auto own = batch.shared.find("OnExitRemove");
    const bool own_code = job::has_attribute(batch, "JobSuccessExitCode");
    return fmt::format("NumJobCompletions > JobMaxRetries || ExitCode =?= {}{}",
                       own_code ? "JobSuccessExitCode" : "0",
                       own == batch.shared.end() ? "" : " || (" + own->second + ")");
}

}  // namespace

void add_job_settings(Options& command, Occasion occasion, job::Attributes& attributes) {
    for (const Setting& setting : settings) {
        if (occasion == Occasion::run ? !setting.for_run
                                      : occasion == Occasion::submit && !setting.for_submit)
            continue;
        const Take each = [&setting, &attributes](const auto& text) { take(setting, text, attributes); };
        setting.is_list() ? command.repeated(setting.flag, setting.type, setting.help, each)
                          : command.option(setting.flag, setting.type, setting.help, each);
    }
}

void add_gang_settings(Options& command, job::Attributes& attributes) {
    const auto add_count = [&](const char* flag, const char* help, const char* attribute,
                               std::uint32_t most) {
        command.option(flag, "N", help, [&attributes, attribute, most](const std::string& text) {
            attributes[attribute] = as_count<1>(text);
            if (parse_count(text, 1) > most)
                throw Error(fmt::format("the limit is {}", most), "ask for fewer");
        });
    };
    const auto add_choice = [&](const char* flag, const char* help, const char* attribute) {
        command.option(flag, "all|first", help, [&attributes, attribute](const std::string& text) {
            if (lower(text) != "all" && lower(text) != "first")
                throw Error(fmt::format("\"{}\" names no members", text), "write all or first");
            attributes[attribute] = lower(text) == "first" ? "true" : "false";
        });
    };
    add_count("--nodes", "Run as a gang on this many machines; each gives what the job asks for",
              job::attribute::nodes, job::max_gang_machines);
    add_choice("--start", "The members that start the program; the first reaches the others with `grid exec`",
               job::attribute::starts_on_first);
    add_choice("--until", "The members whose exit ends the gang", job::attribute::ends_with_first);
    add_count("--ports", "Adjacent ports for each member; by default 4", job::attribute::ports,
              job::max_gang_ports);
    command.flag(
        "--desktops", [&attributes] { attributes[job::attribute::uses_desktops] = "true"; },
        "A gang may use desktops");
}

void take_job_setting(const std::string& pair, job::Attributes& attributes) {
    const auto equals = pair.find('=');
    std::string name(trim(pair.substr(0, equals)));
    const std::string value(trim(pair.substr(equals + 1)));
    const auto* known = std::ranges::find_if(settings, [&](const Setting& setting) {
        return same_ignoring_case(name, setting.attribute) || same_ignoring_case(name, setting.command) ||
               name == setting.flag + 2;
    });
    if (known != settings.end()) {
        name = known->attribute;
    } else if (name.starts_with('+') || lower(name).starts_with("my.")) {
        name.erase(0, name[0] == '+' ? 1 : 3);
    } else if (name != "rank") {
        refuse_command(name);
    }
    if (!classad::is_attribute_name(name))
        throw Error(fmt::format("\"{}\" cannot name an attribute", name), "use letters, digits and _");
    try {
        if (known != settings.end() && !is_formula(value)) return take(*known, value, attributes);
        attributes[name] = as_expression(value);
    } catch (const Error& error) {
        throw Error(fmt::format("{}: {}", pair.substr(0, equals), error.message), error.cure);
    }
}

std::string named_person() {
    const char* set = std::getenv("GRID_PERSON");
    std::string name(trim(set != nullptr ? set : ""));
    if (name.size() <= max_person_bytes && name.find('/') == std::string::npos && printable(name) == name)
        return name;
    throw Error(fmt::format("GRID_PERSON is \"{}\", which cannot name a person", name),
                fmt::format("use up to {} bytes of plain text, with no /", max_person_bytes));
}

void impose(job::Attributes wanted, job::Batch& batch) {
    if (const std::string person = named_person(); !person.empty())
        wanted[job::attribute::person] = classad::quote(person);
    if (wanted.contains(retries_attribute) && !job::has_attribute(batch, retries_attribute)) {
        wanted["OnExitRemove"] = exit_rule(batch);
    }
    for (auto& [name, source] : wanted) job::set_for_all(batch, name, std::move(source));
}

void require_new_pool(api::Client& client, std::string_view feature) {
    const std::uint32_t format = call_through_restart(client, api::Status{}).format;
    if (format >= 3) return;
    throw Error(fmt::format("{} needs format 3, and the pool still writes format {}", feature, format),
                "upgrade grid on every node; `grid status` shows their versions");
}

void require_support(api::Client& client, const job::Attributes& wanted) {
    const auto* found = std::ranges::find_if(settings, [&](const Setting& setting) {
        return setting.needs_new_pool && wanted.contains(setting.attribute);
    });
    if (found == settings.end()) return;
    require_new_pool(client, found->flag);
    // The submit would be refused too, but only after its folders were made and its inputs uploaded.
    const job::Terms terms = job::terms_of(job::to_ad(wanted));
    api::Batches awaited;
    for (const auto* ids : {&terms.after, &terms.after_any}) {
        for (const job::Selector& id : *ids) awaited.ids.push_back(id.text());
    }
    if (!awaited.ids.empty()) call_through_restart(client, awaited);
}

}  // namespace grid::cli
