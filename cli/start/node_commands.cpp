#include "cli/start/node_commands.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>
#include <filesystem>

#include "base/codec.hpp"
#include "base/file.hpp"
#include "base/process.hpp"
#include "cli/output.hpp"
#include "cli/start/service.hpp"
#include "node/api/client.hpp"
#include "node/api/folder.hpp"
#include "node/daemon/daemon.hpp"
#include "node/daemon/folder_lock.hpp"

namespace grid::cli {
namespace {

// Beyond the node's own limits on handing over and on ending its jobs.
constexpr Millis longest_stop = 30s;
constexpr Millis longest_stop_now = 5s;
constexpr Millis status_patience = 3s;
constexpr Millis quiet_join = 2s;

// From the node to the `grid up` that started it.
struct Verdict {
    std::optional<Error> error;
    std::string summary;
    std::vector<std::string> warnings;
    GRID_FIELDS(error, summary, warnings)
};

node::DaemonOptions daemon_options(const StartOptions& options) {
    return {api::node_folder(), options.join,     options.join_file, options.name,
            options.listen,     options.settings, options.attributes};
}

// The system's node never founds a pool of its own beside the one that it was meant for.
StartOptions with_token_file(StartOptions options) {
    if (!options.join && !options.join_file && api::chosen_folder().empty() && geteuid() == 0 &&
        access(api::system_token_file, F_OK) == 0)
        options.join_file = api::system_token_file;
    if (options.join_file) options.join_file = std::filesystem::absolute(*options.join_file);
    return options;
}

void show(const std::string& summary, const std::vector<std::string>& warnings) {
    say(summary);
    for (const std::string& warning : warnings) warn(warning);
}

// Lets go of the terminal, and of any pipe that whoever typed the command is reading to its end.
Fd detach(const Fd& verdict_pipe) {
    constexpr int kept = STDERR_FILENO + 1;
    setsid();
    const int nothing = open("/dev/null", O_RDWR);
    const int pipe = fcntl(verdict_pipe.get(), F_DUPFD, kept + 1);
    for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nothing, standard);
    dup3(pipe, kept, O_CLOEXEC);
    closefrom(kept + 1);
    return Fd{kept};
}

[[noreturn]] void run_in_background(node::DaemonOptions options, Fd pipe) {
    const auto report = [&](const Verdict& verdict) {
        // After a restart nobody waits for it, and stderr is the node's log.
        if (!pipe && verdict.error)
            fmt::print(stderr, "{}{}; {}\n", node::restart_failure, verdict.error->message,
                       verdict.error->cure);
        const std::string bytes = encode(verdict);
        std::ignore = write(pipe.get(), bytes.data(), bytes.size());  // nobody may be listening any more
        pipe = {};
    };
    options.report_fd = pipe.get();
    options.on_ready = [&](const std::string& summary, const std::vector<std::string>& warnings) {
        report({{}, summary, warnings});
    };
    try {
        node::run_daemon(options);
    } catch (const Error& error) {
        report({error});
    } catch (const std::exception& failure) {
        report({Error{failure.what(), "", "system"}});
    }
    std::_Exit(EXIT_FAILURE);
}

// A vote can only go to a standby, so clean stops too can cost the nodes that remain their majority.
void warn_if_needed(const std::string& folder) {
    api::Status::Reply pool;
    try {
        pool = api::Client(folder, status_patience).call(api::Status{});
    } catch (const Error&) {
        return;  // a node that does not answer must still be stopped
    }
    int voters = 0, able_to_vote = 0;
    for (const api::NodeStatus& node : pool.nodes) {
        voters += node.role == "voter" ? 1 : 0;
        able_to_vote += node.role != "member" && node.state != "down" && node.name != pool.node ? 1 : 0;
    }
    if (pool.coordinator && able_to_vote > 0 && 2 * able_to_vote <= voters) {
        warn(
            fmt::format("only {} of the pool's {} voters will be up, which is no majority; no job starts "
                        "until one more is",
                        able_to_vote, voters));
    }
}

// Returns the pipe that it answers on.
Fd fork_node(const StartOptions& options) {
    const node::DaemonOptions daemon = daemon_options(options);
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw os_error("start the node");
    Fd from_node{ends[0]};
    const Fd to_parent{ends[1]};
    const pid_t child = fork();
    if (child < 0) throw os_error("start the node");
    if (child == 0) run_in_background(daemon, detach(to_parent));
    return from_node;
}

Verdict await_verdict(const Fd& from_node, bool joins) {
    pollfd answer{.fd = from_node.get(), .events = POLLIN};
    if (joins && poll(&answer, 1, static_cast<int>(quiet_join.count())) == 0)
        say("waiting for the pool to admit this node");
    const std::string bytes = read_up_to(from_node, 1 * mib, "the node's answer");
    if (!bytes.empty()) return decode<Verdict>(bytes);
    return {Error{"the node stopped while it started",
                  fmt::format("see {}/{}", api::node_folder(), api::log_file)}};
}

}  // namespace

int up(const StartOptions& typed) {
    const StartOptions options = with_token_file(typed);
    // A second node is refused for the folder's lock.
    const bool as_service = wants_service() && !node::FolderLock::holder(api::node_folder());
    const Verdict verdict =
        await_verdict(as_service ? start_service(options) : fork_node(options), options.join.has_value());
    if (as_service) settle_service(!verdict.error);
    if (verdict.error) throw Error(*verdict.error);
    show(verdict.summary + (as_service ? "; it starts at every boot" : ""), verdict.warnings);
    return 0;
}

int run_node(const StartOptions& typed) {
    const std::optional<node::Handover> handover = node::take_handover();
    StartOptions options = handover ? typed : with_token_file(typed);
    if (Fd caller = handover ? Fd{} : hear_flags(options))
        run_in_background(daemon_options(options), std::move(caller));
    node::DaemonOptions daemon = daemon_options(options);
    daemon.handover = handover;
    if (handover && !handover->foreground) run_in_background(daemon, Fd{handover->report_fd});
    daemon.foreground = true;
    daemon.on_ready = show;
    node::run_daemon(daemon);
}

pid_t running_node(const std::string& folder, const std::string& cure) {
    const auto pid = node::FolderLock::holder(folder);
    if (!pid) throw Error{"no node is running in " + folder, cure, "no_node"};
    // The lock of a process in another pid namespace has the pid 0, which would signal this process group.
    if (*pid <= 0) throw Error{"the node runs in another pid namespace", "type the command there"};
    return *pid;
}

int down(bool now) {
    const std::string folder = api::node_folder();
    const pid_t pid = running_node(folder, "there is nothing to stop; `grid up` starts one");
    if (!now) warn_if_needed(folder);
    if (kill(pid, now ? node::stop_now_signal : SIGTERM) != 0) throw os_error("stop the node", "use sudo");
    if (now && !await_exit(pid, longest_stop_now)) {
        warn("the node does not answer, so it is killed");
        kill(pid, SIGKILL);
    }
    if (!await_exit(pid, longest_stop)) {
        throw Error{
            fmt::format("the node (process {}) has not stopped after {}", pid, format_duration(longest_stop)),
            now ? "see whether its disk hangs" : "type `grid down --now`", "timeout"};
    }
    return 0;
}

}  // namespace grid::cli
