#include "cli/condor/dag_nodes.hpp"
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include "base/hash.hpp"
#include "cli/condor/dag.hpp"
#include "cli/output.hpp"
#include "cli/submit.hpp"
#include "job/paths.hpp"

namespace grid::cli::condor {
namespace {

void enter_folder_of(const DagTry& attempt) {
    const std::string folder = job::resolve_path(text_of(attempt.dag, "Iwd"), attempt.node.folder);
    if (chdir(folder.c_str()) != 0) throw os_error("enter " + folder, "correct the node's DIR");
}

// The same after a restart, so that a try is queued only once.
std::string key_of_try(const DagTry& attempt) {
    return fmt::format("dag.{}.{}.{}.{}", id_of(attempt.dag).batch, integer_of(attempt.dag, "QDate"),
                       to_hex(bytes_of(hash_of(attempt.node.name))), attempt.state.retry);
}

std::string script_word(const std::string& word, const DagTry& attempt) {
    const std::string name = lower(word);
    const bool is_post = attempt.state.step == job::dag::Step::post;
    if (name == "$job" || name == "$node") return attempt.node.name;
    if (name == "$retry") return std::to_string(attempt.state.retry);
    if (name == "$max_retries") return std::to_string(attempt.node.retries);
    if (name == "$dagid") return std::to_string(id_of(attempt.dag).batch);
    if (is_post && name == "$return") return std::to_string(attempt.state.result);
    if (is_post && name == "$jobid") return fmt::format("{}.0", attempt.batch);
    if (is_post && name == "$pre_script_return") return attempt.node.pre.empty() ? "-1" : "0";
    if (word.starts_with('$'))
        warn(fmt::format("{} means nothing to this script of node {}, and reaches it as it is", word,
                         attempt.node.name));
    return word;
}

}  // namespace

pid_t start_script(const DagTry& attempt) {
    enter_folder_of(attempt);
    Arguments words = attempt.state.step == job::dag::Step::pre ? attempt.node.pre : attempt.node.post;
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back((word = script_word(word, attempt)).data());
    argv.push_back(nullptr);
    pid_t child = 0;
    errno = posix_spawn(&child, argv[0], nullptr, nullptr, argv.data(), environ);
    if (errno != 0)
        throw os_error("run " + words[0],
                       "check its name, its execute bit and its #! line, which must not end in CRLF");
    return child;
}

int result_of_script(int wait_status) {
    return WIFSIGNALED(wait_status) ? -WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int result_of_jobs(api::Client& client, job::BatchId batch) {
    int result = 0;
    api::Jobs request{{std::to_string(batch)}};
    do {
        const api::JobPage page = client.call(request);
        for (const job::PlainAd& ad : page.jobs) {
            if (status_of(ad) == JobStatus::removed) result = was_removed;
            if (status_of(ad) != JobStatus::completed || succeeded(ad)) continue;
            const auto code = static_cast<int>(number_in(ad, "ExitCode") - number_in(ad, "ExitSignal"));
            return code == 0 ? 1 : code;
        }
        request.after = page.next;
    } while (!request.after.empty());
    return result;
}

std::optional<job::BatchId> find_queued(api::Client& client, const DagTry& attempt) {
    const job::BatchId id = client.call(api::Reserve{key_of_batch(key_of_try(attempt), 0)}).cluster;
    return exists(client, {id}) ? std::optional(id) : std::nullopt;
}

job::BatchId queue_node(api::Client& client, const DagTry& attempt) {
    enter_folder_of(attempt);
    const job::dag::Node& node = attempt.node;
    const std::string run = std::to_string(id_of(attempt.dag).batch);
    const job::Attributes marks{{"DAGManJobId", run}, {"DAGNodeName", classad::quote(node.name)}};
    if (node.is_dag) {
        const DagOptions options{.file = node.file,
                                 .force = integer_of(attempt.dag, dag_force) != 0 && attempt.state.retry == 0,
                                 .depth = integer_of(attempt.dag, dag_depth) + 1,
                                 .attributes = marks,
                                 .key = key_of_batch(key_of_try(attempt), 0)};
        return queue_dag(client, options);
    }
    SubmitOptions options{.file = node.file,
                          .attributes = marks,
                          .additions = {node.first, node.appended},
                          .key = key_of_try(attempt)};
    options.additions.defaults = {{"JOB", node.name},
                                  {"DAG_NODE_NAME", node.name},
                                  {"RETRY", std::to_string(attempt.state.retry)},
                                  {"DAGManJobId", run},
                                  {"batch_name", text_of(attempt.dag, "JobBatchName")}};
    if (node.priority != 0) options.additions.defaults["priority"] = std::to_string(node.priority);
    options.one_batch = true;
    job::BatchId queued = 0;
    queue_file(options, client,
               [&](const Submission&, const api::Submit::Reply& reply) { queued = reply.cluster; });
    return queued;
}

}  // namespace grid::cli::condor
