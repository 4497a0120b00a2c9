// Preloaded ahead of libfaketime, which shifts the absolute time of a timerfd even on the monotonic clock.
// Asio gives such a time when a timer is already due, and all of a node's timers would then stop.

#include <sys/syscall.h>
#include <unistd.h>

extern "C" int timerfd_settime(int fd, int flags, const void* value, void* old_value) {
    return static_cast<int>(syscall(SYS_timerfd_settime, fd, flags, value, old_value));
}
