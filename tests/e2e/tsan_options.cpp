// Compiled in, since a grid that runs inside a job or a prolog inherits no TSAN_OPTIONS.
// What goes through libc is not watched: Debian's libraries use it under atomics that TSan cannot see.
extern "C" const char* __tsan_default_options() {
    return "ignore_interceptors_accesses=1:atexit_sleep_ms=0:die_after_fork=0";
}
