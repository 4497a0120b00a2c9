#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace grid {

using Hash = std::array<std::uint8_t, 32>;

// BLAKE2b. Hashes made for different purposes never equal each other.
Hash hash_of(std::string_view data, std::string_view purpose = {});
std::string random_bytes(std::size_t count);
std::uint64_t random_seed();

template <std::size_t N>
std::string_view bytes_of(const std::array<std::uint8_t, N>& array) {
    return {reinterpret_cast<const char*>(array.data()), N};
}

}  // namespace grid
