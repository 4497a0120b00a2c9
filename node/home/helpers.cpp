#include "node/home/helpers.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include <fcntl.h>
#include <thread>
#include "base/codec.hpp"
#include "base/file.hpp"
#include "base/process.hpp"
#include "node/home/steps.hpp"

namespace grid::node {
namespace {

constexpr std::string_view peer = "the delivery helper";

struct HelperAnswer {
    std::vector<std::uint64_t> sizes;
    std::optional<Error> error;
    GRID_FIELDS(sizes, error)
};

struct DagOrder {
    User user;
    std::string node_folder;
    std::uint64_t batch = 0;
    GRID_FIELDS(user, node_folder, batch)
};

void send_frame(const Fd& socket, const std::string& body) {
    const std::uint64_t size = body.size();
    write_all(socket, std::string(reinterpret_cast<const char*>(&size), sizeof size) + body, peer);
}

std::optional<std::string> receive_frame(const Fd& socket) {
    std::uint64_t size = 0;
    const std::string header = read_up_to(socket, sizeof size, peer);
    if (header.size() < sizeof size) return std::nullopt;
    std::memcpy(&size, header.data(), sizeof size);
    std::string body = read_up_to(socket, size, peer);
    return body.size() == size ? std::optional(std::move(body)) : std::nullopt;
}

void become(User user) {
    if (geteuid() != 0) return;
    const passwd* account = getpwuid(user.uid);
    const int grouped =
        account != nullptr ? initgroups(account->pw_name, account->pw_gid) : setgroups(0, nullptr);
    if (grouped != 0 || setgid(user.gid) != 0 || setuid(user.uid) != 0)
        throw os_error("act as uid " + std::to_string(user.uid));
}

}  // namespace

struct Helpers::Helper {
    std::mutex mutex;
    Child process;

    void start(User user) {
        process = start_self({std::string(command)}, peer);
        send_frame(process.socket, encode(user));
    }

    HelperAnswer ask(const std::string& request) {
        try {
            send_frame(process.socket, request);
            if (const auto answer = receive_frame(process.socket)) return decode<HelperAnswer>(*answer);
            throw Error{"the delivery helper ended", "", "system"};
        } catch (const Error&) {
            process.socket = {};
            ::kill(process.pid, SIGKILL);
            waitpid(process.pid, nullptr, 0);
            throw;
        }
    }
};

std::vector<std::uint64_t> Helpers::apply(User user, const std::vector<Step>& steps) {
    std::shared_ptr<Helper> helper;
    {
        const std::scoped_lock lock(mutex_);
        helper = helpers_.try_emplace(user, std::make_shared<Helper>()).first->second;
    }
    const std::scoped_lock lock(helper->mutex);
    if (!helper->process.socket) helper->start(user);
    HelperAnswer answer = helper->ask(encode(steps));
    if (answer.error) throw Error(*answer.error);
    const auto measures = std::ranges::count_if(
        steps, [](const Step& each) { return std::holds_alternative<step::Measure>(each); });
    if (std::ssize(answer.sizes) != measures)
        throw Error{"the delivery helper gave a wrong answer", "", "system"};
    return std::move(answer.sizes);
}

bool Helpers::tend_dag(User user, std::uint64_t batch) {
    if (const auto known = dags_.find(batch); known != dags_.end()) {
        int status = -1;
        if (waitpid(known->second.pid, &status, WNOHANG) == 0) return true;
        dags_.erase(known);
        if (status == 0) return false;
    }
    const Child& started = dags_[batch] = start_self({std::string(dag_command)}, "a DAG's manager");
    send_frame(started.socket, encode(DagOrder{user, node_folder_, batch}));
    return true;
}

std::uint64_t Helpers::adopt_dag() {
    Fd node{fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
    dup2(STDOUT_FILENO, STDIN_FILENO);
    const auto order = decode<DagOrder>(receive_frame(node).value_or(""));
    become(order.user);
    setsid();
    setenv("GRID_DIR", order.node_folder.c_str(), 1);
    // A restart in place ends no parent, but does close the socket. The DAG's scripts end too.
    std::thread([node = std::move(node)] {
        char none = 0;
        std::ignore = TEMP_FAILURE_RETRY(read(node.get(), &none, 1));
        ::kill(0, SIGKILL);
    }).detach();
    return order.batch;
}

int Helpers::serve() {
    const Fd node{STDIN_FILENO};
    const auto user = receive_frame(node);
    if (!user) return 1;
    become(decode<User>(*user));
    // A helper that outlived its node could still be writing while the next node replays the journal.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    umask(022);
    while (const auto request = receive_frame(node)) {
        HelperAnswer answer;
        try {
            answer.sizes = apply_steps(decode<std::vector<Step>>(*request));
        } catch (const Error& error) {
            answer.error = error;
        }
        send_frame(node, encode(answer));
    }
    return 0;
}

}  // namespace grid::node
