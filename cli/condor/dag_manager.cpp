// The process that follows a DAG. It may be killed at any moment: its node starts it again, the journal tells
// it what has ended, and the keys of its submits what is queued.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <thread>
#include "cli/condor/dag.hpp"
#include "cli/condor/dag_files.hpp"
#include "cli/condor/dag_nodes.hpp"
#include "cli/output.hpp"
#include "cli/progress.hpp"
#include "job/program.hpp"
#include "job/terms.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::condor {
namespace {

using job::dag::Step;

constexpr Millis shortest_dag_pause = 20ms, longest_dag_pause = 1s;
constexpr std::size_t max_scripts = 20;
// So that it soon looks again at what has ended.
constexpr int starts_per_round = 100;

void note(const std::string& text) {
    complain(fmt::format("{} {}\n", short_date(std::time(nullptr), "%m/%d/%y %H:%M:%S"), printable(text)));
}

// Trying again may mend it, and the pool may have acted.
bool may_pass(const Error& error) {
    return error.code == "unavailable" || error.code == "no_node" || error.code == "busy";
}

job::PlainAd own_job(api::Client& client, job::BatchId id) {
    return client.call(api::Jobs{{std::to_string(id)}}).jobs.at(0);
}

class DagManager {
public:
    DagManager(api::Client& client, const classad::Ad& own)
        : client_(client),
          own_(own),
          id_(id_of(own).batch),
          path_(text_of(own, job::attribute::dag)),
          journal_(path_),
          progress_(take_up_run()) {
        for (const DagJournal::Entry& entry : journal_.found().entries) {
            if (entry.batch != 0) last_batches_[entry.node] = entry.batch;
        }
    }

    // Returns its exit code.
    int run() {
        for (Millis pause = shortest_dag_pause; !progress_.active().empty();
             std::this_thread::sleep_for(pause)) {
            const JobStatus state = status_of(own_job(client_, id_));
            if (state == JobStatus::removed || state == JobStatus::completed) {
                abandon();
                break;
            }
            changed_ = false;
            reap_scripts();
            review_jobs();
            if (state != JobStatus::held) start_steps();
            if (changed_) report();
            pause = changed_ ? shortest_dag_pause : std::min(pause * 3 / 2, longest_dag_pause);
        }
        const bool succeeded = progress_.count(Step::done) == dag().nodes.size();
        if (!journal_.found().is_over) {
            succeeded ? set_rescues_aside(path_) : write_rescue(path_, dag(), progress_);
            journal_.end();
        }
        return succeeded ? 0 : 1;
    }

private:
    const job::dag::Dag& dag() const { return journal_.found().dag; }
    DagTry try_of(std::size_t node) {
        return {own_, dag().nodes[node], progress_.state(node), last_batches_[node]};
    }

    job::dag::Progress take_up_run() {
        const DagJournal::Contents& last = journal_.found();
        if (last.run == id_) {
            note("Going on after a restart");
            return replay(last);
        }
        // A run that never ended wrote no rescue file.
        if (last.run != 0 && !last.is_over) write_rescue(path_, last.dag, replay(last));
        if (integer_of(own_, dag_force) != 0) set_rescues_aside(path_);
        journal_.begin(id_, load_dag(path_, true));
        note(fmt::format("Running {} as cluster {}", path_, id_));
        return job::dag::Progress(dag());
    }

    void record(std::size_t node, int result, job::BatchId batch = 0) {
        const Step step = progress_.state(node).step;
        journal_.add({node, result, batch});
        note(fmt::format("Node {}: its {} ended with {}", dag().nodes[node].name,
                         step == Step::job   ? "job"
                         : step == Step::pre ? "PRE script"
                                             : "POST script",
                         result));
        if (batch != 0) last_batches_[node] = batch;
        progress_.record(node, result);
        started_.erase(node);
        changed_ = true;
    }

    void start_steps() {
        const auto most_jobs = static_cast<std::size_t>(integer_of(own_, dag_max_jobs));
        std::vector<std::size_t> due;
        std::size_t jobs = jobs_.size(), scripts = scripts_.size();
        for (const auto& [priority, node] : progress_.active()) {
            if (started_.contains(node)) continue;
            const bool has_room = progress_.state(node).step == Step::job
                                      ? most_jobs == 0 || jobs++ < most_jobs
                                      : scripts++ < max_scripts;
            if (has_room) due.push_back(node);
            if (due.size() == starts_per_round) break;
        }
        for (const std::size_t node : due) start(node);
    }

    void start(std::size_t node) {
        const DagTry attempt = try_of(node);
        const bool is_job = attempt.state.step == Step::job;
        if (is_job && attempt.node.noop) return record(node, 0);
        try {
            if (is_job) {
                const auto earlier = find_queued(client_, attempt);
                const job::BatchId batch = earlier ? *earlier : queue_node(client_, attempt);
                jobs_[batch] = node;
                note(fmt::format("Node {} is cluster {}", attempt.node.name, batch));
            } else {
                scripts_[start_script(attempt)] = node;
            }
        } catch (const Error& error) {
            if (may_pass(error)) throw;
            note(fmt::format("ERROR: node {}: {}; {}", attempt.node.name, error.message, error.cure));
            return record(node, is_job ? not_submitted : 1);
        }
        started_.insert(node);
        changed_ = true;
    }

    void reap_scripts() {
        int status = 0;
        for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (const auto script = scripts_.extract(child))
                record(script.mapped(), result_of_script(status));
        }
    }

    Arguments queued_ids() const {
        Arguments ids;
        for (const auto& queued : jobs_) ids.push_back(std::to_string(queued.first));
        return ids;
    }

    void review_jobs() {
        if (jobs_.empty()) return;
        for (const api::BatchSummary& batch : summaries(client_, {queued_ids()})) {
            const bool has_failed = batch.failed + batch.removed > 0;
            const Arguments id{std::to_string(batch.cluster)};
            if (batch.idle + batch.running + batch.held > 0) {
                if (has_failed) client_.call(api::Remove{{id, false, "another job of its DAG node failed"}});
            } else if (is_delivered(id)) {
                const std::size_t node = jobs_.at(batch.cluster);
                record(node, has_failed ? result_of_jobs(client_, batch.cluster) : 0, batch.cluster);
                jobs_.erase(batch.cluster);
            }
        }
    }

    bool is_delivered(const Arguments& id) {
        try {
            client_.call(api::Wait{.ids = id, .timeout = 0.1, .ads = false});
            return true;
        } catch (const Error& error) {
            if (error.code == "system" && std::exchange(trouble_, error.message) != error.message)
                note(error.message);
            if (error.code != "timeout" && error.code != "system") throw;
            return false;
        }
    }

    void abandon() {
        note("The DAG was removed");
        for (const auto& script : scripts_) kill(script.first, SIGTERM);
        review_jobs();
        // After a restart it may not have found them all yet.
        Arguments ids = queued_ids();
        for (const api::BatchSummary& batch : summaries(client_, {})) {
            if (jobs_.contains(batch.cluster)) continue;
            const std::string first = fmt::format("{}.0", batch.cluster);
            if (std::cmp_equal(number_in(client_.call(api::Jobs{{first}}).jobs.at(0), "DAGManJobId"), id_))
                ids.push_back(std::to_string(batch.cluster));
        }
        if (!ids.empty()) client_.call(api::Remove{{ids, false, "its DAG was removed"}});
    }

    // In DAGMan's layout, which monitors read.
    void report() const {
        const auto row = [](auto... cells) {
            note(fmt::format("{:>5} {:>7} {:>8} {:>7} {:>7} {:>10} {:>8}", cells...));
        };
        note(fmt::format("Of {} nodes total:", dag().nodes.size()));
        row("Done", "Pre", "Queued", "Post", "Ready", "Un-Ready", "Failed");
        row("===", "===", "===", "===", "===", "===", "===");
        row(progress_.count(Step::done), progress_.count(Step::pre), jobs_.size(),
            progress_.count(Step::post), progress_.count(Step::job) - jobs_.size(),
            progress_.count(Step::blocked), progress_.count(Step::failed));
    }

    api::Client& client_;
    const classad::Ad& own_;
    job::BatchId id_;
    std::string path_, trouble_;
    DagJournal journal_;
    job::dag::Progress progress_;
    std::set<std::size_t> started_;  // nodes whose step is under way
    std::map<job::BatchId, std::size_t> jobs_;
    std::map<pid_t, std::size_t> scripts_;
    std::map<std::size_t, job::BatchId> last_batches_;
    bool changed_ = false;
};

// As the user's shell had them at the submit.
void take_surroundings(const classad::Ad& own) {
    for (const auto& [name, value] : job::environment_of(own))
        setenv(name.c_str(), value.c_str(), name == "GRID_DIR" ? 0 : 1);
    tzset();
    umask(static_cast<mode_t>(integer_of(own, "SubmitUmask")));
    const Fd log =
        open_file(text_of(own, job::attribute::dag) + ".dagman.out", O_WRONLY | O_CREAT | O_APPEND, 0666);
    dup2(log.get(), STDOUT_FILENO);
    dup2(log.get(), STDERR_FILENO);
}

int follow_dag(api::Client& client, const classad::Ad& own) {
    try {
        take_surroundings(own);
        return DagManager(client, own).run();
    } catch (const Error& error) {
        // A full disk or a folder that is not mounted yet must not end a DAG.
        if (may_pass(error) || (error.code == "system" && state_of(own) != JobStatus::removed)) throw;
        note(fmt::format("ERROR: {}; {}", error.message, error.cure));
        return 1;
    }
}

}  // namespace

int manage_dag(job::BatchId id) {
    api::Client client(api::node_folder());
    try {
        const classad::Ad own = to_classad(own_job(client, id));
        if (state_of(own) == JobStatus::completed) return 0;
        const int exit_code = follow_dag(client, own);
        note(fmt::format("**** condor_dagman (condor_DAGMAN) pid {} EXITING WITH STATUS {}", getpid(),
                         exit_code));
        // One that is held ends when it is released.
        while (client.call(api::EndDag{id, exit_code}).changed == 0 &&
               status_of(own_job(client, id)) == JobStatus::held)
            std::this_thread::sleep_for(longest_dag_pause);
        return status_of(own_job(client, id)) == JobStatus::idle ? 1 : 0;
    } catch (const Error& error) {
        if (error.code == "not_found") return 0;
        note(fmt::format("{}; trying again", error.message));
        if (!may_pass(error)) std::this_thread::sleep_for(10s);
        kill(0, SIGKILL);  // with its scripts, which the next process runs again
        return 1;
    }
}

}  // namespace grid::cli::condor
