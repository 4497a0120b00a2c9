#include "base/process.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "base/file.hpp"

namespace grid {

bool await_exit(pid_t pid, Millis timeout) {
    const Fd process{static_cast<int>(syscall(SYS_pidfd_open, pid, 0))};
    if (!process) return errno == ESRCH;
    pollfd watch{process.get(), POLLIN, 0};
    return TEMP_FAILURE_RETRY(poll(&watch, 1, static_cast<int>(timeout.count()))) > 0;
}

}  // namespace grid
