#include "base/file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace grid {
namespace {

template <class Read>
std::string read_with(Read read, std::size_t count, std::string_view name) {
    std::string data;
    std::size_t filled = 0;
    while (filled < count) {
        // Grows with the data, so a generous limit costs nothing on a small file.
        const std::size_t next_size = std::max(4 * kib, filled * (filled < mib ? 16 : 2));
        if (filled == data.size()) data.resize(std::min(count, next_size));
        const ssize_t got = read(data.data() + filled, data.size() - filled, filled);
        if (got == 0) break;
        if (got < 0 && errno != EINTR) throw os_error(fmt::format("read {}", name));
        if (got > 0) filled += static_cast<std::size_t>(got);
    }
    data.resize(filled);
    return data;
}

template <class Write>
void write_with(Write write, std::string_view data, std::string_view name) {
    for (std::size_t done = 0; done < data.size();) {
        const ssize_t put = write(data.data() + done, data.size() - done, done);
        if (put < 0 && errno != EINTR) throw os_error(fmt::format("write {}", name));
        if (put > 0) done += static_cast<std::size_t>(put);
    }
}

}  // namespace

Fd::~Fd() {
    if (fd_ >= 0) close(fd_);
}

Fd open_file(const std::string& path, int flags, mode_t mode) {
    Fd fd{open(path.c_str(), flags | O_CLOEXEC, mode)};
    if (!fd) throw os_error("open " + path);
    return fd;
}

std::string read_up_to(const Fd& fd, std::size_t count, std::string_view name) {
    return read_with([&](char* to, std::size_t size, std::size_t) { return read(fd.get(), to, size); }, count,
                     name);
}

std::string read_at(const Fd& fd, std::uint64_t offset, std::size_t count, std::string_view name) {
    const auto read = [&](char* to, std::size_t size, std::size_t done) {
        return pread(fd.get(), to, size, static_cast<off_t>(offset + done));
    };
    return read_with(read, count, name);
}

void write_all(const Fd& fd, std::string_view data, std::string_view name) {
    write_with([&](const char* from, std::size_t size, std::size_t) { return write(fd.get(), from, size); },
               data, name);
}

void write_at(const Fd& fd, std::uint64_t offset, std::string_view data, std::string_view name) {
    const auto write = [&](const char* from, std::size_t size, std::size_t done) {
        return pwrite(fd.get(), from, size, static_cast<off_t>(offset + done));
    };
    write_with(write, data, name);
}

std::string read_file(const std::string& path, std::size_t limit) {
    std::string data = read_up_to(open_file(path, O_RDONLY), limit + 1, path);
    if (data.size() > limit) {
        throw Error{fmt::format("{} is larger than {}", path, format_size(limit)),
                    "check that it is the right file, or split it", "too_large"};
    }
    return data;
}

void replace_file(const std::string& path, std::string_view data, mode_t mode) {
    const std::string temporary = path + ".new";
    const Fd file = open_file(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, mode);
    write_all(file, data, temporary);
    if (fsync(file.get()) != 0 || rename(temporary.c_str(), path.c_str()) != 0)
        throw os_error("save " + path);
    const Fd folder = open_file(std::filesystem::absolute(path).parent_path(), O_RDONLY | O_DIRECTORY);
    if (fsync(folder.get()) != 0) throw os_error("save " + path);
}

std::string path_through(const Fd& folder, std::string_view name) {
    return fmt::format("/proc/self/fd/{}/{}", folder.get(), name);
}

}  // namespace grid
