#include "node/sessions/doors.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/codec.hpp"
#include "node/launcher/door.hpp"

namespace grid::node {
namespace {

// So that a busy session leaves the loop to others.
constexpr std::size_t events_per_wake = 16;

Error has_ended() { return {"it has just ended", "`grid jobs` says what became of it", "not_running"}; }

// By errno.
Error shut_door(const std::string& folder) {
    if (errno == ECONNREFUSED) return has_ended();
    if (errno != ENOENT) return os_error("reach it");
    if (access(folder.c_str(), F_OK) != 0) return has_ended();
    return {"it was started by an earlier release of grid, or on a full disk, and has no way in",
            "jobs that start once the machine has finished that release's jobs will have one", "outdated"};
}

}  // namespace

class Doors::Opened final : public Passage {
public:
    Opened(Doors& doors, Fd door, const launcher::Visit& visit, std::function<void()> on_news)
        : doors_(doors),
          number_(++doors.last_number_),
          door_(std::move(door)),
          errand_(visit.errand),
          terminal_(visit.terminal) {
        if (!watch(door_)) throw os_error("watch its door");
        doors_.listeners_[number_] = std::move(on_news);
    }
    ~Opened() override { doors_.listeners_.erase(number_); }

    const State& state() override {
        while (!state_.deserted) {
            auto packet = launcher::receive_packet(door_);
            if (!packet) break;
            try {
                take(std::move(*packet));
            } catch (const Error&) {
                state_.deserted = true;
            }
        }
        return state_;
    }

    std::optional<std::size_t> write(std::string_view bytes) override {
        std::size_t done = 0;
        while (done < bytes.size()) {
            const ssize_t put = ::write(end(STDIN_FILENO), bytes.data() + done, bytes.size() - done);
            if (put < 0 && errno != EAGAIN && done == 0) return std::nullopt;
            if (put <= 0) break;
            done += static_cast<std::size_t>(put);
        }
        return done;
    }

    void end_input() override {
        if (ends_.size() > 1) ends_.front() = Fd{};
        if (errand_ == launcher::Errand::connection) shutdown(end(STDIN_FILENO), SHUT_WR);
    }

    void resize(std::uint16_t rows, std::uint16_t columns) override {
        const winsize size{.ws_row = rows, .ws_col = columns};
        if (terminal_) ioctl(end(STDIN_FILENO), TIOCSWINSZ, &size);
    }

    std::optional<std::string> read(bool errors, std::size_t count) override {
        if (errors && ends_.size() <= 1) return std::nullopt;
        std::string bytes;
        std::array<char, 64 * kib> buffer;  // NOLINT(*-member-init): filled by read
        while (bytes.size() < count) {
            const ssize_t got = ::read(end(errors ? STDERR_FILENO : STDOUT_FILENO), buffer.data(),
                                       std::min(buffer.size(), count - bytes.size()));
            if (bytes.empty() && (got == 0 || (got < 0 && errno != EAGAIN))) return std::nullopt;
            if (got <= 0) break;
            bytes.append(buffer.data(), static_cast<std::size_t>(got));
        }
        return bytes;
    }

private:
    int end(std::size_t stream) const {
        return ends_.empty() ? -1 : ends_[std::min(stream, ends_.size() - 1)].get();
    }

    bool watch(const Fd& fd) const {
        epoll_event wanted{.events = EPOLLIN | EPOLLOUT | EPOLLET, .data = {.u64 = number_}};
        return fcntl(fd.get(), F_SETFL, O_NONBLOCK) == 0 &&
               epoll_ctl(doors_.epoll_.get(), EPOLL_CTL_ADD, fd.get(), &wanted) == 0;
    }

    void take(launcher::Packet packet) {
        if (packet.bytes.empty()) {
            state_.deserted = true;
        } else if (state_.welcome) {
            state_.farewell = decode<launcher::Farewell>(packet.bytes);
        } else {
            state_.welcome = decode<launcher::Welcome>(packet.bytes);
            ends_ = std::move(packet.descriptors);
            const bool pipes = errand_ == launcher::Errand::command && !terminal_;
            const bool all_came = errand_ == launcher::Errand::vigil || ends_.size() == (pipes ? 3 : 1);
            const auto watched = [this](const Fd& fd) { return watch(fd); };
            if (!state_.welcome->error && !(all_came && std::ranges::all_of(ends_, watched))) {
                state_.welcome->error = {"the node has no descriptors left for it",
                                         "raise the node's limit on open files", "system"};
            }
        }
    }

    Doors& doors_;
    std::uint64_t number_;
    Fd door_;
    launcher::Errand errand_;
    bool terminal_;
    State state_;
    std::vector<Fd> ends_;
};

Doors::Doors(gossip::Loop& loop, std::string attempts_folder)
    : attempts_folder_(std::move(attempts_folder)), epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!epoll_) throw os_error("watch sessions", "raise the limit on open files (ulimit -n)");
    watch_ = loop.watch(epoll_.get(), [this] { on_events(); });
}

std::unique_ptr<Passage> Doors::enter(const std::string& attempt, const launcher::Visit& visit,
                                      std::function<void()> on_news) {
    const std::string folder = attempts_folder_ + '/' + attempt;
    Fd door = launcher::knock(folder);
    if (!door) throw shut_door(folder);
    // The init may have answered and hung up already.
    if (!launcher::send_packet(door, encode(visit)) && errno != EPIPE && errno != ECONNRESET)
        throw os_error("reach it");
    return std::make_unique<Opened>(*this, std::move(door), visit, std::move(on_news));
}

void Doors::on_events() {
    std::array<epoll_event, events_per_wake> events{};
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
    if (count == std::ssize(events)) watch_.call_soon();
    for (int i = 0; i < count; ++i) {
        const std::uint64_t number = events.at(i).data.u64;
        const auto listener = listeners_.find(number);
        if (listener == listeners_.end()) continue;
        const std::function<void()> on_news = listener->second;  // the call may end the passage
        on_news();
    }
}

}  // namespace grid::node
