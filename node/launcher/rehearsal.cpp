// CRIU's own check passes on kernels where a restore does not, so only a real move counts.

#include <poll.h>

#include <csignal>
#include <filesystem>

#include "base/process.hpp"
#include "node/launcher/client.hpp"
#include "node/launcher/folder.hpp"
#include "node/launcher/mover.hpp"

namespace grid::launcher {
namespace {

constexpr Millis patience = 2min;

// Dismisses the job as soon as it runs. Throws Error unless it got that far.
Exit start_and_dismiss(Client& client, const Launch& launch, bool save) {
    client.start(launch);
    for (const Millis deadline = steady_now() + patience; steady_now() < deadline;) {
        client.flush();
        pollfd watched{.fd = client.fd(), .events = POLLIN};
        poll(&watched, 1, static_cast<int>(Millis(1s).count()));
        for (const Event& event : client.read()) {
            if (std::holds_alternative<Started>(event))
                client.kill(launch.name, Dismissal{SIGKILL, patience, save});
            const auto* exited = std::get_if<Exited>(&event);
            if (exited == nullptr) continue;
            const Exit& exit = exited->exit;
            if (!exit.unmoved.empty() || !exit.failure.empty())
                throw Error{exit.unmoved.empty() ? exit.failure : exit.unmoved, ""};
            if (!exit.killed) throw Error{"the process ended by itself", ""};
            return exit;
        }
    }
    throw Error{"it hangs", ""};
}

void rehearse(const std::string& scratch, uid_t uid) {
    std::filesystem::create_directories(scratch);
    Launch launch{.name = "leaving",
                  .folder = scratch + "/attempt",
                  .program = "sleep",
                  .argv = {"sleep", "3600"},
                  .uid = uid,
                  .gid = uid,
                  .user_name = "grid",
                  .hidden = {scratch},
                  .moving = Moving::may_leave};
    prepare_folder(launch.folder, uid, uid);
    Client client(scratch + "/launcher", {.without_node = 0ms});
    start_and_dismiss(client, launch, true);
    launch.name = "arriving";
    launch.moving = Moving::arrives;
    start_and_dismiss(client, launch, false);
    client.stop();
    await_exit(client.launcher_pid(), patience);
}

}  // namespace

std::string rehearse_move(const std::string& scratch_folder, uid_t uid) {
    std::string problem = why_no_criu();
    if (!problem.empty()) return problem;
    std::error_code left_behind;
    std::filesystem::remove_all(scratch_folder, left_behind);
    try {
        rehearse(scratch_folder, uid);
    } catch (const std::exception& failure) {
        problem = std::string("a trial with CRIU has failed: ") + failure.what();
    }
    std::filesystem::remove_all(scratch_folder, left_behind);
    return problem;
}

}  // namespace grid::launcher
