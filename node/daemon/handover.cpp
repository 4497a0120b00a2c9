#include "node/daemon/handover.hpp"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::node {
namespace {

// The numbers follow the pid that they are meant for. More may be appended.
constexpr const char* numbers_variable = "GRID_HANDOVER";
constexpr const char* program_variable = "GRID_HANDOVER_PROGRAM";

void set_descriptor_flags(const Handover& handover, int flags) {
    for (const int fd : {handover.lock_fd, handover.report_fd}) {
        if (fd >= 0) fcntl(fd, F_SETFD, flags);
    }
}

}  // namespace

std::optional<Handover> take_handover() {
    const char* const numbers = std::getenv(numbers_variable);
    const char* const program = std::getenv(program_variable);
    if (numbers == nullptr || program == nullptr) return std::nullopt;
    Handover handover{.program = program};
    pid_t pid = 0;
    std::istringstream text(numbers);
    text >> pid >> handover.lock_fd >> handover.report_fd >> handover.foreground >> handover.failures;
    unsetenv(numbers_variable);
    unsetenv(program_variable);
    if (!text || pid != getpid()) return std::nullopt;
    set_descriptor_flags(handover, FD_CLOEXEC);
    prctl(PR_SET_NAME, std::filesystem::path(handover.program).filename().c_str());  // not "exe"
    return handover;
}

// Links are not resolved: an upgrade may point one at another file.
std::string own_program() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const std::string path = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
    return path.starts_with("/proc/") || path.starts_with("/dev/fd/")
               ? std::filesystem::read_symlink("/proc/self/exe")
               : std::filesystem::absolute(path);
}

void execute(const std::string& binary, const std::string& folder, const Handover& handover) {
    const std::vector<std::string> own{
        "GRID_DIR=" + folder, fmt::format("{}={}", program_variable, handover.program),
        fmt::format("{}={} {} {} {:d} {}", numbers_variable, getpid(), handover.lock_fd, handover.report_fd,
                    handover.foreground, handover.failures)};
    std::vector<const char*> variables{own[0].c_str(), own[1].c_str(), own[2].c_str()};
    for (char** each = environ; *each != nullptr; ++each) {
        if (!std::string_view(*each).starts_with("GRID_DIR=")) variables.push_back(*each);
    }
    variables.push_back(nullptr);

    // A second request to restart must not kill the next run before it listens for one.
    struct sigaction ignore {
    }, handler{};
    ignore.sa_handler = SIG_IGN;
    sigaction(SIGHUP, &ignore, &handler);
    set_descriptor_flags(handover, 0);
    execle(binary.c_str(), handover.program.c_str(), "node", nullptr, variables.data());
    const Error failure = os_error("run " + binary, "put the grid program there again");
    set_descriptor_flags(handover, FD_CLOEXEC);
    sigaction(SIGHUP, &handler, nullptr);
    throw Error(failure);
}

}  // namespace grid::node
