#include "node/home/helpers.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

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
