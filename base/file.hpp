#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace grid {

// Owns a file descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Fd& operator=(Fd&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd();

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

// All of these throw Error. `name` is only for its message.
Fd open_file(const std::string& path, int flags, mode_t mode = 0600);  // always close-on-exec
// Shorter than `count` only at the end of the file or stream.
std::string read_up_to(const Fd& fd, std::size_t count, std::string_view name);
std::string read_at(const Fd& fd, std::uint64_t offset, std::size_t count, std::string_view name);
void write_all(const Fd& fd, std::string_view data, std::string_view name);
void write_at(const Fd& fd, std::uint64_t offset, std::string_view data, std::string_view name);
// Refuses a file longer than `limit`.
std::string read_file(const std::string& path, std::size_t limit);
// Atomic, and flushed when it returns.
void replace_file(const std::string& path, std::string_view data, mode_t mode);

// A short path to `name` in an open folder: a socket's address holds only 107 bytes.
std::string path_through(const Fd& folder, std::string_view name);

}  // namespace grid
