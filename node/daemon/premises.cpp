#include "node/daemon/premises.hpp"

#include <thread>

#include "node/api/folder.hpp"
#include "node/daemon/side_files.hpp"
#include "store/rocks_database.hpp"

namespace grid::node {
namespace {

// Still this release, though its file may have been replaced.
constexpr const char* same_binary = "/proc/self/exe";
// The first lets peers hear why the node steps aside. It doubles up to half a minute.
constexpr Millis first_pause = 500ms;
constexpr int max_doublings = 6;
constexpr Millis failures_forgiven_after = 5min;

}  // namespace

Premises::Premises(const DaemonOptions& options)
    : format(check_format(options.folder + "/state")),
      lock(std::in_place, options.folder, options.handover ? options.handover->lock_fd : -1),
      disk(options.folder + "/state"),
      log(options.folder + '/' + api::log_file,
          options.foreground ? NodeLog::Stderr::echoed : NodeLog::Stderr::captured),
      folder_(options.folder),
      next_{.program = options.handover ? options.handover->program : own_program(),
            .lock_fd = lock->fd(),
            .report_fd = options.report_fd,
            .foreground = options.foreground,
            .failures = options.handover ? options.handover->failures : 0} {
    lock->write_pid();
}

int Premises::recent_failures() const {
    return steady_now() - started_at_ < failures_forgiven_after ? next_.failures : 0;
}

Millis Premises::pause() const {
    return first_pause * (1 << std::clamp(recent_failures(), 0, max_doublings));
}

void Premises::upgrade() {
    log.write("restarting, as " + next_.program);
    restart(next_.program, 0);
}

void Premises::reopen() {
    log.write("restarting, to open its database again");
    restart(same_binary, recent_failures() + 1);
}

void Premises::salvage(const std::string& damage) {
    log.write("restarting, to salvage its database, which is damaged: " + damage);
    disk.release_ballast();
    store::condemn_database(folder_ + "/state/db", damage);
    if (recent_failures() > 0) std::this_thread::sleep_for(pause());
    restart(same_binary, recent_failures() + 1);
}

void Premises::restart(const std::string& binary, int failures) {
    log.sum_up_repeats();
    Handover handover = next_;
    handover.failures = failures;
    execute(binary, folder_, handover);
}

}  // namespace grid::node
