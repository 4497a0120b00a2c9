#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace grid {

// A duration, or a reading of one machine's own clock. Readings of two machines are never compared.
using Millis = std::chrono::milliseconds;
using namespace std::chrono_literals;

// Counts through suspend and never jumps.
Millis steady_now();
// Since 1970, for people to read.
Millis wall_now();

inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;
inline constexpr std::uint64_t gib = 1024 * mib;

// "250ms", "1.5h"; a bare number is seconds. Throws Error.
Millis parse_duration(std::string_view text);
// "512M", "2GB", "1.5 GiB", all powers of 1024; a bare number counts in `bare_unit`. Throws Error.
std::uint64_t parse_size(std::string_view text, std::uint64_t bare_unit = 1);

std::string format_duration(Millis duration);
std::string format_size(std::uint64_t bytes);

}  // namespace grid
