// condor_submit_dag.
#include <unistd.h>
#include "cli/condor/dag.hpp"
#include "cli/condor/dag_files.hpp"
#include "cli/condor/jobs.hpp"
#include "cli/job_settings.hpp"
#include "cli/output.hpp"
#include "cli/placing.hpp"
#include "cli/restarts.hpp"
#include "cli/submission.hpp"
#include "cli/submit.hpp"
#include "job/paths.hpp"
#include "job/terms.hpp"
#include "job/words.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::condor {
namespace {

constexpr std::int64_t max_dag_depth = 16;

// Returns how many nodes a new run would skip.
std::size_t check_for_earlier_run(api::Client& client, const std::string& path, bool force) {
    const job::dag::Dag dag = load_dag(path, !force);
    const DagJournal journal(path);
    // Its process may not have started yet.
    each_queued(client, {}, "dag", [&](const classad::Ad& ad) {
        if (text_of(ad, job::attribute::dag) != path || state_of(ad) == JobStatus::completed) return true;
        throw Error{fmt::format("{} is running already, as cluster {}", path, id_of(ad).batch),
                    "wait for it, or remove it with condor_rm"};
    });
    const DagJournal::Contents& last = journal.found();
    if (!force && last.is_over && replay(last).count(job::dag::Step::done) == last.dag.nodes.size())
        throw Error{fmt::format("every node of the last run of {} succeeded, in cluster {}", path, last.run),
                    "add -force to run it again; a node that is marked DONE is skipped even then"};
    return static_cast<std::size_t>(std::ranges::count_if(dag.nodes, &job::dag::Node::done));
}

}  // namespace

job::BatchId queue_dag(api::Client& client, const DagOptions& options) {
    if (options.depth > max_dag_depth)
        throw Error{fmt::format("sub-DAGs go more than {} deep", max_dag_depth),
                    "look for a DAG that includes itself"};
    const std::string folder = current_folder(), path = job::resolve_path(folder, options.file);
    load_dag(path, !options.force);
    const job::BatchId id = call_through_restart(client, api::Reserve{options.key}).cluster;
    job::Environment variables = own_environment();
    variables.erase("");
    job::Batch batch = job::batch_of(
        {.argv = {"condor_dagman"},
         .folder = folder,
         .attributes = {{"JobUniverse", "7"},
                        {"ShouldTransferFiles", "\"YES\""},
                        {"JobBatchName", classad::quote(fmt::format("{}+{}", job::base_name(path), id))},
                        {"UserLog", classad::quote(path + ".dagman.log")},
                        {"Environment", classad::quote(job::format_environment(variables))},
                        {job::attribute::dag, classad::quote(path)},
                        {dag_max_jobs, std::to_string(options.max_jobs)},
                        {dag_depth, std::to_string(options.depth)},
                        {dag_force, options.force ? "true" : "false"}}});
    impose(options.attributes, batch);
    Submission submission(std::move(batch), options.key, id, true, local_settings(client));
    submission.queue(client);
    submission.await_user_log(id);
    return id;
}

int submit_dag(const Arguments& words) {
    DagOptions options{.key = new_key()};
    Flags flags("condor_submit_dag", "FILE", words);
    flags.flag("f|orce", "run every node, even those that succeeded before", options.force);
    flags.option("maxj|obs", "N", "at most so many nodes in the queue",
                 [&](const std::string& text) { options.max_jobs = count_after("-maxjobs", text); });
    for (const char* name : {"batch-n|ame", "batch_n|ame"})
        flags.option(name, "NAME", "as condor_q shows it", [&](const std::string& text) {
            options.attributes["JobBatchName"] = classad::quote(text);
        });
    flags.option("not|ification", "never", "grid sends no mail", [](const std::string& when) {
        if (lower(when) != "never")
            throw Error{"grid does not support -notification " + when, "leave it out: grid sends no mail"};
    });
    flags.flag("import_env", "keep the environment for the nodes, as by default", [] {});
    flags.parse([&](const std::string& file) {
        if (!options.file.empty())
            throw Error{"grid does not support several DAG files in one run",
                        "name each in a SUBDAG EXTERNAL line of one DAG"};
        options.file = file;
    });
    if (options.file.empty())
        throw Error{"no DAG file is named", "for example: condor_submit_dag diamond.dag"};

    api::Client client(api::node_folder());
    const std::size_t skipped =
        check_for_earlier_run(client, job::resolve_path(current_folder(), options.file), options.force);
    if (skipped > 0)
        say(fmt::format("skipping {} that succeeded before; -force runs all", counted(skipped, "node")));
    const job::BatchId id = queue_dag(client, options);
    print(
        fmt::format("\n{0:-<71}\nLog of DAGMan debugging messages                 : {1}.dagman.out\nLog of "
                    "the life of condor_dagman itself          : {1}.dagman.log\n\n"
                    "Submitting job(s).\n1 job(s) submitted to cluster {2}.\n{0:-<71}\n",
                    "", printable(options.file), id));
    return 0;
}

}  // namespace grid::cli::condor
