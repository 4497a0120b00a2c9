#include "node/worker/setup.hpp"

#include <cstdio>

#include "base/error.hpp"

namespace grid::node {
namespace {

constexpr std::uint32_t runnable = 0555;
// Room for runtimes that start threads by the machine's cores, and a small part of its pids.
constexpr std::uint32_t processes_per_cpu = 1024, least_process_limit = 4096;
constexpr std::uint32_t most_process_limit = 1'000'000;  // the kernel refuses one above its own

// Without these, libraries start a thread for each core of the machine. They are the ones that HTCondor sets.
constexpr std::array thread_variables{"CUBACORES",
                                      "GOMAXPROCS",
                                      "JULIA_NUM_THREADS",
                                      "MKL_NUM_THREADS",
                                      "NUMEXPR_NUM_THREADS",
                                      "OMP_NUM_THREADS",
                                      "OMP_THREAD_LIMIT",
                                      "OPENBLAS_NUM_THREADS",
                                      "PYTHON_CPU_COUNT",
                                      "ROOT_MAX_THREADS",
                                      "TF_LOOP_PARALLEL_ITERATIONS",
                                      "TF_NUM_THREADS"};

void add_thread_counts(std::map<std::string, std::string>& environment, std::int64_t cpus) {
    const bool has_own = environment.contains("OMP_NUM_THREADS");
    for (const std::string_view name : thread_variables) {
        if (has_own && name == "OMP_THREAD_LIMIT") continue;  // it would cap the job's own count
        environment.emplace(name, std::to_string(std::max<std::int64_t>(cpus, 1)));
    }
}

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

launcher::Limits limits_of(const Assignment& assignment) {
    const job::Resources& given = assignment.resources;
    const auto cpus = static_cast<std::uint32_t>(given.cpus);
    launcher::Limits limits{
        .processes = std::clamp(cpus * processes_per_cpu, least_process_limit, most_process_limit),
        .cpus = cpus};
    // An earlier coordinator would take a kill for the job's own failure, and could not say why.
    if (!assignment.limited) return limits;
    limits.memory_bytes = static_cast<std::uint64_t>(given.memory_mb) * mib;
    if (assignment.attributes.contains("RequestDisk"))
        limits.disk_bytes = static_cast<std::uint64_t>(given.disk_kb) * kib;
    limits.time = assignment.time_limit;
    return limits;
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
    launch.limits = limits_of(assignment);
    launch.environment = job::environment_of(ad);
    add_thread_counts(launch.environment, assignment.resources.cpus);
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
