#include "base/hash.hpp"

#include <sodium.h>

#include "base/error.hpp"

namespace grid {
namespace {

// Also selects the fastest BLAKE2b that this processor has.
void start_sodium() {
    static const bool started = sodium_init() >= 0;
    GRID_ASSERT(started);
}

const unsigned char* raw(std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

Hash hash_of(std::string_view data, std::string_view purpose) {
    start_sodium();
    Hash hash{};
    crypto_generichash(hash.data(), hash.size(), raw(data), data.size(), raw(purpose), purpose.size());
    return hash;
}

std::string random_bytes(std::size_t count) {
    start_sodium();
    std::string bytes(count, '\0');
    randombytes_buf(bytes.data(), count);
    return bytes;
}

std::uint64_t random_seed() {
    start_sodium();
    std::uint64_t seed = 0;
    randombytes_buf(&seed, sizeof seed);
    return seed;
}

}  // namespace grid
