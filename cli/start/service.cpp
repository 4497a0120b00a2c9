#include "cli/start/service.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "base/codec.hpp"
#include "base/text.hpp"
#include "node/api/folder.hpp"
#include "node/daemon/handover.hpp"

namespace grid::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* up_socket = "/run/grid-up.sock";  // as in the unit
constexpr std::string_view packaged_program = "/usr/bin/grid";
constexpr Millis start_patience = 1min;
constexpr const char* service_cure =
    "see `journalctl -u grid`; or set GRID_DIR, to run a node that is no service";

constexpr std::pair<const char*, const char*> units[] = {
#include "units.inc"
};

void systemctl(std::vector<const char*> words) {
    words.insert(words.begin(), {"systemctl", "--quiet"});
    const std::string action = words.at(2);
    words.push_back(nullptr);
    pid_t pid = 0;
    int status = 0;
    errno = posix_spawn(&pid, "/bin/systemctl", nullptr, nullptr, const_cast<char**>(words.data()), environ);
    if (errno != 0 || waitpid(pid, &status, 0) != pid) throw os_error("run systemctl", service_cure);
    if (status != 0) throw Error{fmt::format("`systemctl {}` has failed", action), service_cure, "system"};
}

void install_units() {
    if (fs::exists("/lib/systemd/system/grid.service")) return;
    const std::string program = fs::path(node::own_program()).lexically_normal();
    if (program.find_first_of(" \"'\\%$;") != std::string::npos || printable(program) != program)
        throw Error{"a service cannot run " + printable(program), "move grid to /usr/local/bin"};
    for (const auto& [name, packaged] : units) {
        std::string text = packaged;
        for (std::size_t at = 0; (at = text.find(packaged_program, at)) != std::string::npos;
             at += program.size())
            text.replace(at, packaged_program.size(), program);
        replace_file(std::string("/etc/systemd/system/") + name, text, 0644);
    }
    systemctl({"daemon-reload"});
}

// Nothing, if the call fails.
template <class Call>
Fd socket_at(std::string_view path, Call call) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    Fd made{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    return call(made.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0
               ? std::move(made)
               : Fd{};
}

Fd await_service() {
    const mode_t usual = umask(077);
    const Fd listener = socket_at(up_socket, bind);
    umask(usual);
    if (!listener || listen(listener.get(), 1) != 0) throw os_error(std::string("listen on ") + up_socket);
    systemctl({"restart", "grid.service"});
    pollfd call{.fd = listener.get(), .events = POLLIN};
    if (poll(&call, 1, static_cast<int>(start_patience.count())) != 1)
        throw Error{"the service does not start", service_cure, "system"};
    return Fd{accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
}

}  // namespace

bool wants_service() {
    return geteuid() == 0 && api::chosen_folder().empty() && access("/run/systemd/system", F_OK) == 0;
}

Fd start_service(const StartOptions& options) {
    install_units();
    unlink(up_socket);
    Fd service = await_service();
    unlink(up_socket);
    write_all(service, encode(options), "the service's socket");
    shutdown(service.get(), SHUT_WR);
    return service;
}

void settle_service(bool has_started) { systemctl({has_started ? "enable" : "stop", "grid.service"}); }

Fd hear_flags(StartOptions& options) {
    const char* path = std::getenv("GRID_UP_SOCKET");
    Fd caller = path != nullptr ? socket_at(path, connect) : Fd{};
    if (caller) options = decode<StartOptions>(read_up_to(caller, 1 * mib, "the flags of `grid up`"));
    return caller;
}

}  // namespace grid::cli
