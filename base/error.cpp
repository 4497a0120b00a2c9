#include "base/error.hpp"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace grid {

Error os_error(std::string_view action, std::string cure) {
    const std::string reason = std::generic_category().message(errno);
    return {"cannot " + std::string(action) + ": " + reason, std::move(cure), "system"};
}

void assertion_failed(const char* condition, const char* file, int line) {
    std::fprintf(stderr, "grid: %s:%d: assertion failed: %s\n", file, line, condition);
    std::abort();
}

}  // namespace grid
