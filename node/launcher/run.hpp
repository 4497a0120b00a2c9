#pragma once

#include <string_view>

namespace grid::launcher {

// Client starts the running program again with this as argv[1].
inline constexpr std::string_view command = "__launcher";

// The launcher process. Takes main's own arguments; call it before any thread starts.
int run(int argc, char** argv);

}  // namespace grid::launcher
