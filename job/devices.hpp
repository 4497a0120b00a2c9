#pragma once

#include <string_view>

namespace grid::job {

// No file is delivered to such a path: renaming one onto /dev/stdout would replace the device's link.
inline bool is_device(std::string_view path) {
    return (path.starts_with("/dev/") && !path.starts_with("/dev/shm/")) || path.starts_with("/proc/");
}

}  // namespace grid::job
