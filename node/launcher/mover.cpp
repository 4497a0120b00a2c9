#include "node/launcher/mover.hpp"

#include <fcntl.h>
#include <linux/keyctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "base/codec.hpp"
#include "base/text.hpp"
#include "node/launcher/cgroups.hpp"
#include "node/launcher/folder.hpp"
#include "node/launcher/init.hpp"
#include "node/launcher/program.hpp"
#include "node/launcher/sandbox.hpp"

namespace grid::launcher {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr unsigned longest_run_s = 600;
constexpr std::size_t max_reason_bytes = 300, max_log_bytes = 1 * mib;
constexpr const char* log_file = "criu.log";
constexpr const char* outline_file = "outline";

// What CRIU needs to be told again.
struct Outline {
    pid_t main = 0;
    std::uint64_t out = 0, err = 0;  // the pipes' inodes
    GRID_FIELDS(main, out, err)
};

struct Answer {
    pid_t main = 0;
    std::string failure;
    GRID_FIELDS(main, failure)
};

void set_last_pid(std::uint64_t pid) {
    const char* path = "/proc/sys/kernel/ns_last_pid";
    write_all(open_file(path, O_WRONLY), std::to_string(pid), path);
}

// A restored process needs the pid that it had, so grid's own keep far from those.
void use_high_pids() { set_last_pid(number_after("", read_file("/proc/sys/kernel/pid_max", kib)) - 1000); }

std::uint64_t inode_of(int fd) {
    struct stat status {};
    fstat(fd, &status);
    return status.st_ino;
}

std::string first_error() {
    const Fd log{open(log_file, O_RDONLY | O_CLOEXEC)};
    std::string first = "it failed without a reason";
    // It mentions failed probes of the kernel too, before it turns to the job.
    for (const std::string& line : split_list(log ? read_up_to(log, max_log_bytes, log_file) : "", "\n")) {
        const std::size_t at = line.find("Error ("), text = line.find("): ", at);
        if (at == std::string::npos || text == std::string::npos) continue;
        first = line.substr(text + 3);
        if (line.find("kerndat") == std::string::npos && line.find("/util.c") == std::string::npos) break;
    }
    return first;
}

void run_criu(Words words) {
    words.insert(words.begin(), find_criu());
    words.insert(words.end(), {"--no-default-config", "--images-dir=.", "--log-file", log_file,
                               "--manage-cgroups=ignore", "--file-locks"});
    std::vector<char*> argv(words.size() + 1);
    std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
    use_high_pids();
    const pid_t pid = fork();
    if (pid == 0) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, nullptr);
        alarm(longest_run_s);
        std::string path = "PATH=/usr/sbin:/usr/bin:/sbin:/bin";
        char* environment[] = {path.data(), nullptr};
        execve(argv[0], argv.data(), environment);
        _exit(127);
    }
    int status = 0;
    if (pid < 0 || waitpid(pid, &status, 0) != pid) throw os_error("run CRIU");
    set_last_pid(1);
    if (status != 0) throw Error{"CRIU says: " + first_error(), ""};
    unlink(log_file);
}

void clear_images() {
    for (const auto& entry : fs::directory_iterator(".")) fs::remove_all(entry.path());
}

// Every thread but the init's and this one.
std::vector<fs::path> job_threads() {
    std::vector<fs::path> threads;
    for (const auto& process : fs::directory_iterator("/proc")) {
        const auto pid = static_cast<pid_t>(number_after("", process.path().filename().string()));
        if (pid <= 1 || pid == getpid()) continue;
        for (const auto& thread : fs::directory_iterator(process.path() / "task"))
            threads.push_back(thread.path());
    }
    return threads;
}

// The process that stays root.
struct Helper {
    const Launch& launch;
    int out = -1, err = -1;

    pid_t save(pid_t main) const {
        if (split_list(read_file("/proc/1/task/1/children", mib), " ").size() > 2)
            throw Error{"it has a process that has left its parent, or a `grid shell`", ""};
        clear_images();
        write_all(open_file(outline_file, O_WRONLY | O_CREAT),
                  encode(Outline{main, inode_of(out), inode_of(err)}), outline_file);
        run_criu({"dump", "--tree", std::to_string(main), "--ghost-limit=1G"});
        return main;
    }

    pid_t restore() const {
        const auto outline = decode<Outline>(read_file(outline_file, kib));
        for (const int pipe : {out, err}) fcntl(pipe, F_SETFD, 0);
        run_criu({"restore", "--restore-detached", "--leave-stopped", "--inherit-fd",
                  fmt::format("fd[{}]:pipe:[{}]", out, outline.out), "--inherit-fd",
                  fmt::format("fd[{}]:pipe:[{}]", err, outline.err)});
        for (const fs::path& thread : job_threads()) {
            check_rights(read_file(thread / "status", mib));
            set_priorities(static_cast<pid_t>(number_after("", thread.filename().string())), launch.yields);
        }
        clear_images();
        return outline.main;
    }

    void check_rights(const std::string& status) const {
        for (const std::string& line :
             Words{fmt::format("Uid:\t{0}\t{0}\t{0}\t{0}", launch.uid),
                   fmt::format("Gid:\t{0}\t{0}\t{0}\t{0}", launch.gid), "CapPrm:\t0000000000000000",
                   "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"}) {
            if (status.find('\n' + line + '\n') == std::string::npos)
                throw Error{"it came back with other rights than a job has here", ""};
        }
    }

    [[noreturn]] void serve(const Fd& init) const {
        // What it restores inherits these two.
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr);
        prctl(PR_SET_NAME, "grid-mover");
        for (pid_t main = 0; read(init.get(), &main, sizeof main) == sizeof main;) {
            Answer answer;
            try {
                answer.main = main != 0 ? save(main) : restore();
            } catch (const std::exception& failure) {
                if (main == 0) kill(-1, SIGKILL);  // the init may lack the right
                answer.failure = printable(failure.what()).substr(0, max_reason_bytes);
            }
            const std::string bytes = encode(answer);
            send(init.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
        }
        _exit(0);
    }
};

}  // namespace

std::string find_criu() {
    for (const char* path : {"/usr/local/sbin/criu", "/usr/sbin/criu"}) {
        if (access(path, X_OK) == 0) return path;
    }
    return "";
}

std::string why_no_criu() {
    return geteuid() != 0        ? "CRIU needs a node that root runs"
           : find_criu().empty() ? "CRIU is not installed (apt install criu)"
                                 : "";
}

Mover::Mover(const Launch& launch) : launch_(launch) {
    const std::string folder = AttemptPaths(launch.folder).process;
    mkdir(folder.c_str(), 0700);
    images_ = open_file(folder, O_RDONLY | O_DIRECTORY);
}

void Mover::start(const Fd& out, const Fd& err) {
    int ends[2];
    check_call(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), "make a socket");
    socket_ = Fd{ends[0]};
    const Fd theirs{ends[1]}, images = std::move(images_);
    use_high_pids();
    const pid_t pid = fork();
    check_call(pid, "start the job's mover");
    if (pid > 0) return set_last_pid(1);
    if (fchdir(images.get()) != 0) _exit(1);
    close_all_but({theirs.get(), out.get(), err.get()});
    Helper{launch_, out.get(), err.get()}.serve(theirs);
}

pid_t Mover::ask(pid_t main) const {
    std::array<char, 2 * max_reason_bytes> bytes{};
    send(socket_.get(), &main, sizeof main, MSG_NOSIGNAL);
    const ssize_t got = read(socket_.get(), bytes.data(), bytes.size());
    if (got <= 0) throw Error{"the process that runs CRIU was killed", ""};
    const auto answer = decode<Answer>({bytes.data(), static_cast<std::size_t>(got)});
    if (!answer.failure.empty()) throw Error{answer.failure, ""};
    return answer.main;
}

}  // namespace grid::launcher
