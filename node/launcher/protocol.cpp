#include "node/launcher/protocol.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/text.hpp"

namespace grid::launcher {
namespace {

// Ten times what the kernel lets a program's arguments and environment be.
constexpr std::size_t max_message_bytes = 64 * mib;
// Keeps an Exited within one atomic write to a pipe.
constexpr std::size_t max_cause_bytes = 2 * kib;
constexpr std::string_view before_cure = "; ";

}  // namespace

sockaddr_un socket_address(const Fd& state_folder) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path_through(state_folder, socket_name).copy(address.sun_path, sizeof address.sun_path - 1);
    return address;
}

Exit failed(const Error& error, bool machine_fault) {
    std::string text = printable(error.message).substr(0, max_cause_bytes);
    text += before_cure;
    text += error.cure.empty() ? "check this machine's disk, memory and process limits" : error.cure;
    return {.failure = std::move(text), .machine_fault = machine_fault};
}

Error error_of(const Exit& exit) {
    const std::size_t cut = exit.failure.rfind(before_cure);
    return {exit.failure.substr(0, cut), exit.failure.substr(cut + before_cure.size()), "system"};
}

std::string frame(std::string_view message) {
    if (message.size() > max_message_bytes) {
        throw Error{fmt::format("a job's description takes {}, but the launcher accepts {}",
                                format_size(message.size()), format_size(max_message_bytes)),
                    "shorten its arguments and environment", "too_large"};
    }
    const auto size = static_cast<std::uint32_t>(message.size());
    return std::string(reinterpret_cast<const char*>(&size), sizeof size).append(message);
}

std::optional<std::string_view> take_frame(std::string_view& bytes) {
    std::uint32_t size = 0;
    if (bytes.size() < sizeof size) return std::nullopt;
    std::memcpy(&size, bytes.data(), sizeof size);
    if (bytes.size() - sizeof size < size) return std::nullopt;
    const std::string_view message = bytes.substr(sizeof size, size);
    bytes.remove_prefix(sizeof size + size);
    return message;
}

Channel::Channel(Fd fd) : fd_(std::move(fd)) {
    if (fcntl(fd_.get(), F_SETFL, O_NONBLOCK) != 0) throw os_error("set up the launcher's connection");
}

void Channel::flush() {
    if (!has_unsent()) return;
    const ssize_t put = ::send(fd(), out_.data() + sent_, out_.size() - sent_, MSG_NOSIGNAL);
    if (put > 0) sent_ += static_cast<std::size_t>(put);
    if (put < 0 && (errno == EPIPE || errno == ECONNRESET)) sent_ = out_.size();
    // Waiting for half keeps the copying linear.
    if (sent_ * 2 >= out_.size()) out_.erase(0, std::exchange(sent_, 0));
}

bool Channel::fill() {
    in_.erase(0, std::exchange(taken_, 0));
    char buffer[16 * kib];
    ssize_t got = 0;
    while ((got = read(fd(), buffer, sizeof buffer)) > 0) in_.append(buffer, static_cast<std::size_t>(got));
    return got < 0 && errno == EAGAIN;
}

std::optional<std::string_view> Channel::next_frame() {
    std::string_view rest = std::string_view(in_).substr(taken_);
    const auto message = take_frame(rest);
    taken_ = in_.size() - rest.size();
    return message;
}

}  // namespace grid::launcher
