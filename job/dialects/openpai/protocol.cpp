#include "job/dialects/openpai/protocol.hpp"

#include <set>
#include <span>

#include "base/number.hpp"
#include "base/spelling.hpp"
#include "job/dialects/htcondor/lines.hpp"
#include "job/gang.hpp"
#include "job/image.hpp"
#include "job/pool_folder.hpp"

namespace grid::job::openpai {
namespace {

using htcondor::shown;
using Kind = Yaml::Kind;

constexpr std::size_t max_roles = 100, max_job_name_bytes = 200, max_commands_bytes = 4 * max_yaml_bytes;
constexpr std::int64_t max_amount = 100'000'000;
// A member's first port is PyTorch's, and its last Open MPI's.
constexpr std::int64_t max_labelled_ports = max_gang_ports - 2;

void check_keys(const Yaml& map, std::string_view known) {
    if (map.absent()) return;
    if (map.kind != Kind::map)
        throw Mistake(map.line, fmt::format("{} must be a map", map.key.empty() ? "this" : shown(map.key)),
                      "write KEY: VALUE on each line, with these keys: " + std::string(known));
    const std::vector<std::string> names = split_list(known);
    for (const Yaml& item : map.items) {
        const auto name =
            std::ranges::find_if(names, [&](const auto& each) { return same_ignoring_case(each, item.key); });
        if (name == names.end()) {
            const auto nearest = nearest_name(item.key, names, 3);
            throw Mistake(item.line, fmt::format("the protocol has no {} here", shown(item.key)),
                          nearest ? fmt::format("did you mean {}?", *nearest)
                                  : "check its indentation; here may stand " + std::string(known));
        }
        if (&map[*name] != &item) throw Mistake(item.line, shown(item.key) + " is given twice", "remove one");
    }
}

const Yaml& required(const Yaml& map, const char* name, const char* example, const char* field = "") {
    if (!map[name].absent()) return map[name];
    throw Mistake(map.line, fmt::format("{} has no {}", map.key.empty() ? "the job" : shown(map.key), name),
                  fmt::format("add it, as in {}: {}", name, example), field);
}

std::span<const Yaml> list_of(const Yaml& value) {
    return value.kind == Kind::list || value.absent() ? std::span(value.items) : std::span(&value, 1);
}

class ProtocolReader {
public:
    ProtocolReader(const Yaml& root, const std::string& file) : root_(root), file_(file) {}

    Protocol read() {
        check_keys(
            root_,
            "protocolVersion, name, type, version, contributor, description, jobRetryCount, parameters, "
            "secrets, prerequisites, taskRoles, deployments, defaults, extras");
        read_heading();
        read_extras();
        const Yaml& roles = required(root_, "taskRoles", "{main: ...}");
        if (roles.kind != Kind::map || roles.items.empty() || roles.items.size() > max_roles)
            throw Mistake(roles.line, fmt::format("taskRoles must name 1 to {} roles", max_roles),
                          "write each role's name, and its settings indented below it");
        for (const Yaml& role : roles.items) add_role(role);
        for (const Yaml& prerequisite : list_of(root_["prerequisites"])) {
            if (!prerequisite["auth"].absent())
                warn(prerequisite["auth"],
                     "auth is not used; `grid image pull` adds a private image to the pool");
        }
        protocol_.secrets.assign(secrets_.begin(), secrets_.end());
        return std::move(protocol_);
    }

private:
    void warn(const Yaml& at, std::string_view message) {
        protocol_.warnings.push_back(fmt::format("{}:{}: {}", printable(file_), at.line, message));
    }

    void read_heading() {
        const Yaml& version = required(root_, "protocolVersion", "2");
        if (version.text != "2" && !version.text.starts_with("2."))
            throw Mistake(version.line, "grid reads only version 2 of the protocol",
                          "write protocolVersion: 2");
        if (const Yaml& type = required(root_, "type", "job"); !same_ignoring_case(type.text, "job"))
            throw Mistake(type.line, "the type is " + shown(type.text), "write type: job");
        const Yaml& name = required(root_, "name", "my-job", "name");
        protocol_.name = trim(text_of(name, "name"));
        if (protocol_.name.empty() || protocol_.name.size() > max_job_name_bytes ||
            printable(protocol_.name) != protocol_.name)
            throw Mistake(name.line, "the job needs a name",
                          fmt::format("give it one line of up to {} letters", max_job_name_bytes), "name");
    }

    void read_extras() {
        const Yaml& extras = root_["extras"];
        for (const Yaml& item : extras.items) {
            const auto nearest = nearest_name(item.key, {"gangAllocation", "gridSecrets"}, 3);
            if (nearest && !same_ignoring_case(*nearest, item.key))
                warn(item, fmt::format("{} is not used; did you mean {}?", shown(item.key), *nearest));
        }
        if (const Yaml& gang = extras["gangAllocation"]; !gang.absent()) {
            const std::string word = lower(text_of(gang));
            protocol_.is_gang = word == "true" || word == "yes";
            if (!protocol_.is_gang && word != "false" && word != "no")
                throw Mistake(gang.line, "gangAllocation is " + shown(gang.text), "write true or false");
        }
        for (const Yaml& secret : list_of(extras["gridSecrets"])) use_stored(secret.text, secret);
        for (const Yaml& plugin : list_of(extras["com.microsoft.pai.runtimeplugin"])) {
            // The storage plugin asks for what every job has.
            if (const std::string& name = plugin["plugin"].text; name != "teamwise_storage")
                warn(plugin, fmt::format("the plugin {} is not used{}", shown(name),
                                         name == "ssh" ? "; `grid shell` and `grid exec` need none" : ""));
        }
    }

    void use_stored(const std::string& name, const Yaml& at) {
        if (!is_variable_name(name))
            throw Mistake(at.line, shown(name) + " cannot name a stored secret", "use letters, digits and _",
                          "secrets");
        secrets_.insert(name);
    }

    const Yaml& prerequisite(const Yaml& name, std::string_view type) const {
        for (const Yaml& each : list_of(root_["prerequisites"])) {
            if (each["name"].text == name.text && same_ignoring_case(each["type"].text, type)) return each;
        }
        throw Mistake(name.line,
                      fmt::format("no prerequisite of the type {} is named {}", type, shown(name.text)),
                      "add one to prerequisites, with that type and name, and a uri");
    }

    // "$parameters.rate" or "$data.uri[0]".
    std::string value_of(std::string_view reference, const Yaml& at, const char* field) {
        const std::vector<std::string> steps = split_list(reference, "$.[]");
        const std::string source = steps.size() < 2 || !reference.starts_with('$') ? "" : steps.front();
        const Yaml* found = source == "parameters" || source == "secrets" ? &root_[source] : nullptr;
        if ((source == "script" || source == "data" || source == "output") && role_ != nullptr &&
            !(*role_)[source].absent())
            found = &prerequisite((*role_)[source], source);
        for (std::size_t i = 1; found != nullptr && i < steps.size(); ++i) {
            const auto index = static_cast<std::size_t>(std::atoll(steps[i].c_str()));
            const bool is_item =
                found->kind == Kind::list && index < found->items.size() && std::to_string(index) == steps[i];
            found = is_item ? &found->items[index] : &(*found)[steps[i]];
        }
        if (found != nullptr && found->kind == Kind::text &&
            (source != "secrets" || field == std::string_view("script")))
            return found->text;
        if (source == "secrets" && field != std::string_view("script"))
            throw Mistake(at.line, "a secret would be shown here", "use secrets only in commands", field);
        if (source == "secrets" && steps.size() == 2) {
            use_stored(steps[1], at);
            return "${" + steps[1] + '}';
        }
        throw Mistake(at.line, shown(reference) + " has no value",
                      "add it under parameters, and write it like <% $parameters.rate %>", field);
    }

    std::string text_of(const Yaml& value, const char* field = "") {
        if (value.kind == Kind::map || value.kind == Kind::list)
            throw Mistake(value.line, "text is expected here, but YAML reads this as a map or a list",
                          "put quotes around it, since it has a colon or brackets", field);
        std::string filled;
        std::string_view rest = value.text;
        for (auto open = rest.find("<%"); open != std::string_view::npos; open = rest.find("<%")) {
            const auto close = rest.find("%>", open + 2);
            if (close == std::string_view::npos) break;
            const std::string filling = value_of(trim(rest.substr(open + 2, close - open - 2)), value, field);
            spend(filling.size(), value);
            filled.append(rest.substr(0, open)) += filling;
            rest.remove_prefix(close + 2);
        }
        spend(value.text.size(), value);
        return filled.append(rest);
    }

    void spend(std::size_t bytes, const Yaml& at) {
        filled_bytes_ += bytes;
        if (filled_bytes_ > max_commands_bytes)
            throw Mistake(
                at.line,
                "with their parameters, the commands take more than " + format_size(max_commands_bytes),
                "keep long scripts and data in files of their own");
    }

    std::int64_t number_of(const Yaml& value, std::int64_t least, std::int64_t most, std::int64_t otherwise,
                           const char* field = "") {
        if (value.absent()) return otherwise;
        const std::string text(trim(text_of(value, field)));
        if (const auto number = parse_number(text, least, most)) return *number;
        throw Mistake(value.line, fmt::format("{} is {}", value.key, text.empty() ? "empty" : shown(text)),
                      fmt::format("give a whole number from {} to {}", least, most), field);
    }

    const Yaml& deployment_of(const Yaml& role) const {
        const Yaml& chosen = root_["defaults"]["deployment"];
        if (chosen.absent()) return chosen;
        for (const Yaml& each : list_of(root_["deployments"])) {
            if (each["name"].text == chosen.text) return each["taskRoles"][role.key];
        }
        throw Mistake(chosen.line, "no deployment is named " + shown(chosen.text), "add it to deployments");
    }

    std::string commands_of(const Yaml& role) {
        const Yaml& own = required(role, "commands", "[python3 train.py]", "script");
        const Yaml& deployment = deployment_of(role);
        std::string commands;
        for (const Yaml* list : {&deployment["preCommands"], &own, &deployment["postCommands"]}) {
            for (const Yaml& command : list_of(*list)) commands += text_of(command, "script") + '\n';
        }
        if (trim(commands).empty())
            throw Mistake(own.line, "there is no command", "write what the job is to run", "script");
        return commands;
    }

    std::string image_of(const Yaml& role) {
        if (role["dockerImage"].absent()) return "";
        const Yaml& uri = required(prerequisite(role["dockerImage"], "dockerimage"), "uri", "python:3.12");
        std::string image(trim(text_of(uri, "image")));
        try {
            ImageName::parse(image);
        } catch (const Error& error) {
            throw Mistake(uri.line, error.message, error.cure, "image");
        }
        return image;
    }

    void read_resources(const Yaml& from, Role& role) {
        check_keys(from, "cpu, memoryMB, gpu, ports");
        role.cpus = number_of(required(from, "cpu", "1", "cpus"), 1, 100'000, 1, "cpus");
        role.memory_mb = number_of(required(from, "memoryMB", "1024", "memory"), 1, max_amount, 1, "memory");
        role.gpus = number_of(from["gpu"], 0, 1000, 0, "gpus");
        std::int64_t ports = 0;
        for (const Yaml& label : from["ports"].items) {
            if (!is_variable_name(label.key))
                throw Mistake(label.line, shown(label.key) + " cannot label a port", "write it like http: 1");
            ports +=
                role.ports.emplace_back(label.key, number_of(label, 0, max_labelled_ports - ports, 0)).second;
        }
        if (ports > 0 && !protocol_.is_gang)
            throw Mistake(from["ports"].line, "only tasks that start together get ports",
                          "remove gangAllocation: false", "together");
    }

    void check_fellows(const Yaml& from, const Role& role) const {
        const char* cure = "for tasks that need not run at once, add gangAllocation: false under extras";
        const std::int64_t most = protocol_.is_gang ? max_gang_machines : max_batch_jobs;
        if (protocol_.tasks() + role.instances > most)
            throw Mistake(from["instances"].absent() ? from.line : from["instances"].line,
                          fmt::format("the job has more than {} tasks{}", most,
                                      protocol_.is_gang ? " that start together" : ""),
                          protocol_.is_gang ? cure : "submit them in parts", "count");
        if (protocol_.is_gang && !protocol_.roles.empty() && protocol_.roles.front().image != role.image)
            throw Mistake(from.line, "tasks that start together share one image",
                          std::string("give each role the same; or, ") + cure, "image");
    }

    void add_role(const Yaml& from) {
        if (!is_variable_name(from.key))
            throw Mistake(from.line, shown(from.key) + " cannot name a role", "use letters, digits and _");
        check_keys(from,
                   "instances, completion, taskRetryCount, dockerImage, data, output, script, prerequisites, "
                   "extraContainerOptions, resourcePerInstance, commands");
        role_ = &from;
        Role role{.name = from.key, .image = image_of(from), .commands = commands_of(from)};
        role.instances = number_of(from["instances"], 1, max_batch_jobs, 1, "count");
        role.retries = std::max(number_of(from["taskRetryCount"], -2, max_amount, 0),
                                number_of(root_["jobRetryCount"], -2, max_amount, 0));
        read_resources(required(from, "resourcePerInstance", "{cpu: 1, memoryMB: 1024, gpu: 0}"), role);
        const Yaml& completion = from["completion"];
        check_keys(completion, "minFailedInstances, minSucceededInstances");
        role.min_failed = number_of(completion["minFailedInstances"], -1, max_batch_jobs, 1);
        role.min_succeeded = number_of(completion["minSucceededInstances"], -1, max_batch_jobs, -1);
        if (!protocol_.is_gang && role.min_succeeded > 0)
            warn(completion, "tasks that do not start together each run to their own end");
        if (!from["prerequisites"].items.empty())
            warn(from["prerequisites"], "a role's prerequisites are not run");
        check_fellows(from, role);
        protocol_.roles.push_back(std::move(role));
    }

    const Yaml& root_;
    const std::string& file_;
    const Yaml* role_ = nullptr;
    Protocol protocol_;
    std::set<std::string> secrets_;
    std::size_t filled_bytes_ = 0;
};

std::string without_secrets(Yaml tree, std::string_view text) {
    bool had_some = !tree["secrets"].absent();
    tree.erase("secrets");
    for (Yaml& part : tree.items) {
        for (Yaml& prerequisite :
             same_ignoring_case(part.key, "prerequisites") ? std::span(part.items) : std::span<Yaml>()) {
            had_some = had_some || !prerequisite["auth"].absent();
            prerequisite.erase("auth");
        }
    }
    return had_some ? format_yaml(tree) : std::string(text);
}

}  // namespace

std::int64_t Protocol::tasks() const {
    std::int64_t sum = 0;
    for (const Role& role : roles) sum += role.instances;
    return sum;
}

bool is_protocol(std::string_view text) {
    for (htcondor::LineReader lines(text.substr(0, max_yaml_bytes), "");
         const auto line = lines.next_physical();) {
        const std::string words = lower(trim(*line));
        for (const std::string key : {"protocolversion", "taskroles"}) {
            const bool is_json = (words.starts_with('{') || words.starts_with('"')) &&
                                 words.find('"' + key + '"') != std::string::npos;
            if (is_json ||
                (words.starts_with(key) && trim(std::string_view(words).substr(key.size())).starts_with(':')))
                return true;
        }
    }
    return false;
}

Protocol read_protocol(const Yaml& tree, std::string_view text, const std::string& file) {
    Protocol protocol = ProtocolReader(tree, file).read();
    protocol.source = without_secrets(tree, text);
    return protocol;
}

Protocol read_protocol(std::string_view text, const std::string& file) {
    try {
        return read_protocol(parse_yaml(text), text, file);
    } catch (const Mistake& mistake) {
        htcondor::fail({file, mistake.line}, mistake.message, mistake.cure);
    }
}

}  // namespace grid::job::openpai
