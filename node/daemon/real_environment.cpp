#include "node/daemon/real_environment.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>
#include <unistd.h>

#include "node/api/folder.hpp"
#include "store/rocks_database.hpp"

namespace grid::node {
namespace {

constexpr std::size_t secret_bytes = 16;
// They mostly wait for the disk, so the number of cores does not matter.
constexpr std::size_t file_threads = 4, delivery_threads = 4, clean_up_threads = 2;

std::string private_folder(const std::string& path) {
    if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) throw os_error("make " + path);
    return path;
}

}  // namespace

RealEnvironment::RealEnvironment(gossip::Loop& loop, const std::string& folder, const gossip::Address& listen,
                                 bool echo_log, Handlers handlers)
    : loop_(loop),
      state_folder_(private_folder(folder + "/state")),
      log_(open_file(folder + '/' + api::log_file, O_WRONLY | O_APPEND | O_CREAT, 0644)),
      echo_log_(echo_log),
      identity_(gossip::load_or_create_identity(state_folder_ + "/node.key")),
      transport_(std::make_unique<gossip::Transport>(loop, identity_, listen, std::move(handlers.network))),
      database_(store::open_rocks_database(
          state_folder_ + "/db", [&loop](std::function<void()> action) { loop.post(std::move(action)); })),
      blob_files_(state_folder_ + "/blobs"),
      sandboxes_(loop, folder, state_folder_, blob_files_, std::move(handlers.launcher)),
      threads_{ThreadPool(file_threads), ThreadPool(delivery_threads), ThreadPool(clean_up_threads)} {}

void RealEnvironment::close() {
    transport_.reset();
    database_.reset();
}

void RealEnvironment::log(const std::string& line) {
    const Millis time = wall();
    const std::string text =
        fmt::format("{:%F %T}.{:03} {}\n", fmt::localtime(time / 1s), time.count() % 1000, printable(line));
    // A full disk must not stop the node, and there is nowhere else to say so.
    std::ignore = write(log_.get(), text.data(), text.size());
    if (echo_log_) std::ignore = write(STDERR_FILENO, text.data(), text.size());
}

std::string RealEnvironment::random_secret() { return random_bytes(secret_bytes); }

void RealEnvironment::run(Threads threads, std::function<void()> work, std::function<void()> done) {
    threads_.at(static_cast<std::size_t>(threads))
        .post([this, work = std::move(work), done = std::move(done)]() mutable {
            work();
            // Both go back, so that what they hold is let go on the loop.
            loop_.post([work = std::move(work), done = std::move(done)] { done(); });
        });
}

}  // namespace grid::node
