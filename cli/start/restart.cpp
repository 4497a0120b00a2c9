#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/process.hpp"
#include "cli/output.hpp"
#include "cli/start/node_commands.hpp"
#include "node/api/client.hpp"
#include "node/api/folder.hpp"
#include "node/daemon/daemon.hpp"
#include "node/daemon/settings_file.hpp"

namespace grid::cli {
namespace {

constexpr Millis longest_restart = 60s;
// As for `grid up`: the pool may have no majority to wait for.
constexpr Millis ready_anyway_after = 3s;
constexpr Millis poll_period = 20ms;

struct stat status_of(const std::string& path) {
    struct stat status {};
    stat(path.c_str(), &status);
    return status;
}

// Each run of the node makes its socket anew.
auto socket_stamp(const std::string& folder) {
    const struct stat status = status_of(folder + '/' + api::socket_file);
    return std::tuple(status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

api::NodeStatus own_row(const api::Status::Reply& pool) {
    const auto row = std::ranges::find(pool.nodes, pool.node, &api::NodeStatus::name);
    return row != pool.nodes.end() ? *row : api::NodeStatus{.name = pool.node, .version = "?"};
}

// Throws what the node has logged against its restart since the log had that size.
void check_log(const std::string& path, std::uint64_t offset) {
    const Fd file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    const std::string news = file ? read_at(file, offset, mib, path) : "";
    const std::size_t found = news.find(node::restart_failure);
    if (found == std::string::npos) return;
    const std::string line = news.substr(found, news.find('\n', found) - found);
    const std::size_t cure = std::min(line.find("; "), line.size());
    throw Error{line.substr(0, cure), line.substr(std::min(cure + 2, line.size()))};
}

void signal_and_await(const std::string& folder, pid_t pid) {
    const std::string log = folder + '/' + api::log_file;
    const auto log_size = static_cast<std::uint64_t>(status_of(log).st_size);
    const auto old_socket = socket_stamp(folder);
    if (kill(pid, node::restart_signal) != 0) throw os_error("restart the node", "use sudo");
    for (const Millis deadline = steady_now() + longest_restart; steady_now() < deadline;) {
        const bool ended = await_exit(pid, poll_period);
        check_log(log, log_size);
        if (ended) throw Error{"the node stopped while it restarted", "see " + log + ", and type `grid up`"};
        if (const auto socket = socket_stamp(folder); socket != old_socket && std::get<0>(socket) != 0)
            return;
    }
    throw Error{"the node has not restarted after " + format_duration(longest_restart), "see " + log,
                "timeout"};
}

// That release dies of the signal. Killed, it leaves its jobs with the launcher.
void replace_first_release(const std::string& folder, pid_t pid) {
    if (const uid_t owner = status_of(folder + "/state").st_uid; owner != geteuid()) {
        throw Error{fmt::format("the node in {} belongs to uid {}", folder, owner), "restart it as that user",
                    "denied"};
    }
    if (kill(pid, SIGKILL) != 0) throw os_error("restart the node");
    if (!await_exit(pid, longest_restart))
        throw Error{"the node does not stop", "see whether its disk hangs"};
    up({});
}

api::Status::Reply await_readiness(const std::string& folder) {
    for (const Millis deadline = steady_now() + ready_anyway_after;;
         std::this_thread::sleep_for(poll_period)) {
        try {
            api::Status::Reply pool = api::Client(folder).call(api::Status{});
            const std::string state = own_row(pool).state;
            if ((pool.coordinator && state != "suspect" && state != "down" && !state.empty()) ||
                steady_now() >= deadline)
                return pool;
        } catch (const api::NodeLost&) {
            if (steady_now() >= deadline) throw;  // its socket is there a moment before it listens
        }
    }
}

}  // namespace

int restart() {
    const std::string folder = api::node_folder();
    const pid_t pid = running_node(folder, "type `grid up`");
    node::load_settings(folder + '/' + api::settings_file);  // a mistake there must not cost a running node
    const std::string before = own_row(api::Client(folder).call(api::Status{})).version;
    before.empty() ? replace_first_release(folder, pid) : signal_and_await(folder, pid);

    const api::Status::Reply pool = await_readiness(folder);
    const api::NodeStatus own = own_row(pool);
    say(fmt::format("{} restarted, with grid {}", own.name, own.version.empty() ? "0.1.0" : own.version));
    if (!own.reason.empty()) warn(own.reason);
    if (!pool.warning.empty()) warn(pool.warning);
    return 0;
}

}  // namespace grid::cli
