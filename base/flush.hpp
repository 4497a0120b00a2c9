#pragma once

#include <string>
#include <vector>

namespace grid {

// Makes files and folders durable, with a bounded number of flushes however many they are. Throws Error.
void flush_together(const std::vector<std::string>& paths);

}  // namespace grid
