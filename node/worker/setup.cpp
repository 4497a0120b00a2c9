#include "node/worker/setup.hpp"

#include <cstdio>

#include "base/error.hpp"

namespace grid::node {
namespace {

constexpr std::uint32_t runnable = 0555;

// The job's folder, by name.
class Tree {
public:
    void add(const std::string& name, store::File file) {
        if (!store::stays_inside(name)) {
            throw Error{fmt::format("the input \"{}\" would leave the job's folder", printable(name)),
                        "rename it"};
        }
        for (auto slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
            put({.path = name.substr(0, slash), .folder = true, .mode = 0755}, false);
        }
        file.path = name;
        put(std::move(file), true);
    }

    void make_runnable(std::string_view name) {
        if (name.starts_with("./")) name.remove_prefix(2);
        if (const auto found = files_.find(std::string(name)); found != files_.end()) {
            if ((found->second.mode & 0500U) != 0500U) found->second.mode |= runnable;
        }
    }

    store::Manifest finish() {
        store::Manifest manifest;
        for (auto& entry : files_) manifest.files.push_back(std::move(entry.second));
        return manifest;
    }

private:
    void put(store::File file, bool replace) {
        const auto [place, is_new] = files_.try_emplace(file.path, file);
        if (place->second.folder != file.folder) {
            throw Error{
                fmt::format("the inputs have both a file and a folder named \"{}\"", printable(file.path)),
                "rename one of them"};
        }
        if (!is_new && replace) place->second = std::move(file);
    }

    std::map<std::string, store::File> files_;
};

void add_input(Tree& tree, const job::Input& input, const store::Manifest& sent) {
    const store::File* file = sent.find(input.source);
    if (file == nullptr) {
        throw Error{fmt::format("the input {} was not sent with the batch", printable(input.source)),
                    "submit it again"};
    }
    if (!input.name.empty() || !file->folder) tree.add(input.name, *file);
    const std::string prefix = input.name.empty() ? "" : input.name + '/';
    for (const store::File& inner : sent.below(input.source)) {
        tree.add(prefix + inner.path.substr(input.source.size() + 1), inner);
    }
}

classad::Ad ad_of(const Assignment& assignment) {
    classad::Ad ad = job::to_ad(assignment.attributes);
    ad.set("ClusterId", classad::Expr::literal({static_cast<std::int64_t>(assignment.id.job.batch)}));
    ad.set("ProcId", classad::Expr::literal({static_cast<std::int64_t>(assignment.id.job.proc)}));
    return ad;
}

std::chrono::seconds stamp_of(const Assignment& assignment) {
    return std::chrono::floor<std::chrono::seconds>(assignment.submitted_at) - 1s;
}

}  // namespace

std::string name_of(store::AttemptId id) { return fmt::format("{}.{}", id.job.text(), id.number); }

std::optional<store::AttemptId> attempt_named(const std::string& name) {
    store::AttemptId id;
    if (std::sscanf(name.c_str(), "%lu.%u.%u", &id.job.batch, &id.job.proc, &id.number) != 3)
        return std::nullopt;
    return id;
}

Setup plan_setup(const Assignment& assignment, const store::Manifest& batch_inputs,
                 const std::string& node_name, const std::function<bool(const std::string&)>& has_program) {
    const classad::Ad ad = ad_of(assignment);
    const job::Inputs inputs = job::inputs_of(ad);
    const bool sent = !inputs.program_name.empty();
    const bool own_copy = sent && job::is_system_program(inputs.program) && has_program(inputs.program);

    Tree tree;
    for (const job::Input& input : std::span(inputs.files).subspan(own_copy ? 1 : 0))
        add_input(tree, input, batch_inputs);
    if (!own_copy) tree.make_runnable(sent ? inputs.program_name : inputs.program);

    Setup setup{.inputs = tree.finish(), .outputs = job::outputs_of(ad), .stamp = stamp_of(assignment)};
    launcher::Launch& launch = setup.launch;
    launch.name = name_of(assignment.id);
    launch.program = sent && !own_copy
                         ? fmt::format("{}/{}", launcher::inside::job_folder, inputs.program_name)
                         : inputs.program;
    launch.argv = job::arguments_of(ad);
    launch.argv.insert(launch.argv.begin(), launch.program);
    launch.stdin_name = inputs.stdin_name;
    launch.merge_stderr =
        !setup.outputs.stdout_path.empty() && setup.outputs.stdout_path == setup.outputs.stderr_path;
    launch.uid = launch.gid = assignment.uid;
    launch.user_name = assignment.owner;
    launch.environment = job::environment_of(ad);
    launch.environment["GRID_JOB_ID"] = assignment.id.job.text();
    launch.environment["GRID_ATTEMPT"] = std::to_string(assignment.ordinal);
    launch.environment["GRID_NODE"] = node_name;
    launch.environment["GRID_CPUS"] = std::to_string(assignment.resources.cpus);
    launch.environment["GRID_MEMORY_MB"] = std::to_string(assignment.resources.memory_mb);
    launch.environment["GRID_SCRATCH"] = launcher::inside::job_folder;
    return setup;
}

Setup plan_without_inputs(const Assignment& assignment) {
    return {.launch = {.name = name_of(assignment.id)},
            .outputs = job::outputs_of(ad_of(assignment)),
            .stamp = stamp_of(assignment),
            .inputs_unknown = true};
}

}  // namespace grid::node
