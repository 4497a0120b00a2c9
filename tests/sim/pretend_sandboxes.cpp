#include "tests/sim/pretend_sandboxes.hpp"

namespace grid::sim {
namespace {

launcher::Exit lost() { return {.failure = "the launcher ended", .machine_fault = true}; }

void add_file(store::ManifestWriter& result, std::string path, std::string_view content) {
    result.begin_file(std::move(path), 0644);
    result.append(content);
    result.end_file();
}

}  // namespace

// Like the real one, it first clears away the folders that the launcher knows nothing of.
std::map<std::string, std::optional<launcher::Exit>> PretendSandboxes::inherited() {
    std::erase_if(folders_, [&](const std::string& name) { return !jobs_.contains(name); });
    std::map<std::string, std::optional<launcher::Exit>> exits;
    for (const auto& [name, job] : jobs_) exits[name] = job->exit;
    return exits;
}

void PretendSandboxes::prepare(const node::Setup& setup) {
    const std::string& name = setup.launch.name;
    world_.require(setup.inputs.files.size() == Program::from(setup.launch.argv).inputs,
                   "{} lacks some of its inputs", name);
    for (const store::File& file : setup.inputs.files) {
        const std::string data =
            file.blob ? blobs_.read(*setup.blobs.at(file.blob->id()), 0, SIZE_MAX) : std::string(file.data);
        world_.require(data == content_of(file.path, file.size()), "{} has a damaged {}", name, file.path);
    }
    folders_.insert(name);
}

void PretendSandboxes::start(const node::Setup& setup) {
    const std::string& name = setup.launch.name;
    world_.require(folders_.contains(name) && !jobs_.contains(name), "{} starts twice, or with no folder",
                   name);
    const Program program = Program::from(setup.launch.argv);
    jobs_[name] = std::make_shared<Job>(Job{program, std::stol(setup.launch.environment.at("GRID_CPUS"))});

    std::int64_t busy = 0;
    for (const auto& job : jobs_) busy += job.second->exit ? 0 : job.second->cpus;
    world_.require(busy <= cpus_, "with {}, {} uses {} of its {} cores", name, machine_, busy, cpus_);

    world_.note(machine_, "starts " + name);
    const store::AttemptId id = *node::attempt_named(name);
    if (program.cannot_start(id)) return end(name, 1ms, {.failure = "the pretend program cannot start"});
    tell_node_(launcher::Started{name});
    const Millis run_time = world_.between(program.run_time / 2, program.run_time);
    end(name, run_time, {.code = Program::exit_code(id.job), .wall_time = run_time});
}

void PretendSandboxes::kill(const std::string& name) {
    if (!jobs_.contains(name) || jobs_.at(name)->exit) return;
    jobs_.at(name)->killed = true;
    end(name, world_.between(1ms, world_.one_of<Millis>({10ms, 5s})), {.signal = 9});
}

void PretendSandboxes::end(const std::string& name, Millis delay, const launcher::Exit& exit) {
    world_.after(delay, [this, name, exit, job = jobs_.at(name)] {
        if (job->exit) return;
        job->exit = exit;
        job->exit->killed = job->killed;
        world_.note(machine_, "ends " + name);
        tell_node_(launcher::Exited{name, *job->exit});
    });
}

void PretendSandboxes::forget(const std::string& name) {
    if (jobs_.contains(name) && jobs_.at(name)->exit) jobs_.erase(name);
}

node::Findings PretendSandboxes::collect(const node::Setup& setup, store::ManifestWriter& result) {
    const std::string& name = setup.launch.name;
    const Job& job = *jobs_.at(name);
    world_.require(folders_.contains(name) && job.exit && job.exit->failure.empty() && !job.killed,
                   "{} is collected, but did not run to its end", name);
    const store::AttemptId id = *node::attempt_named(name);
    add_file(result, std::string(store::result_stdout), job.program.printed(id));
    add_file(result, std::string(store::result_stderr), "");
    for (const auto& [path, content] : job.program.written(id))
        add_file(result, fmt::format("{}/{}", store::result_folder, path), content);
    return job.program.omits_output(id) ? node::Findings{.missing = {"pretend.txt"}} : node::Findings{};
}

std::string PretendSandboxes::read_log(const std::string& name, bool errors, std::uint64_t offset,
                                       std::size_t count) {
    if (!jobs_.contains(name)) throw Error{"there is no such log", "", "system"};
    const std::string text = errors ? "" : jobs_.at(name)->program.printed(*node::attempt_named(name));
    return text.substr(std::min(offset, text.size()), count);
}

void PretendSandboxes::shut_down() {
    for (const auto& job : jobs_) job.second->exit = job.second->exit.value_or(lost());
}

// Nothing flushes a job's files, so even one that had ended has no result afterwards.
void PretendSandboxes::lose_power() {
    for (const auto& job : jobs_) job.second->exit = lost();
    std::erase_if(jobs_, [&](const auto& /*job*/) { return world_.chance(30); });
}

}  // namespace grid::sim
