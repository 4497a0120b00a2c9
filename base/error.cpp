#include "base/error.hpp"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace grid {
namespace {

const char* usual_cure(int number) {
    switch (number) {
        case EACCES: return "check its permissions, and those of the folders above it";
        case ENOENT: return "check the name, and that it exists";
        case ENOSPC:
        case EDQUOT: return "free some space on that disk";
        default: return "";
    }
}

}  // namespace

Error os_error(std::string_view action, std::string cure) {
    if (cure.empty()) cure = usual_cure(errno);
    const std::string reason = std::generic_category().message(errno);
    return {"cannot " + std::string(action) + ": " + reason, std::move(cure), "system"};
}

void assertion_failed(const char* condition, const char* file, int line) {
    std::fprintf(stderr, "grid: %s:%d: assertion failed: %s\n", file, line, condition);
    std::abort();
}

}  // namespace grid
