#pragma once

// Typed keys and values over a Table.

#include <cstdint>
#include <optional>
#include <string>

#include "base/codec.hpp"
#include "store/table.hpp"

namespace grid::store {

// A letter for the kind of record, then its parts. Numbers take eight bytes and sort by value.
template <class Kind, class... Parts>
std::string key(Kind kind, const Parts&... parts) {
    std::string bytes(1, static_cast<char>(kind));
    [[maybe_unused]] const auto add = [&]<class Part>(const Part& part) {
        if constexpr (std::is_integral_v<Part> || std::is_enum_v<Part>) {
            for (int shift = 56; shift >= 0; shift -= 8) {
                bytes += static_cast<char>(static_cast<std::uint64_t>(part) >> shift);
            }
        } else {
            bytes += encode(part);
        }
    };
    (add(parts), ...);
    return bytes;
}

// The nth part of a key whose parts up to there are numbers.
inline std::uint64_t key_number(std::string_view bytes, std::size_t nth) {
    std::uint64_t number = 0;
    for (const char byte : bytes.substr(1 + 8 * nth, 8))
        number = number << 8 | static_cast<std::uint8_t>(byte);
    return number;
}

template <class T>
std::optional<T> load(const Table& table, std::string_view at) {
    const auto bytes = table.get(at);
    if (!bytes) return std::nullopt;
    return decode<T>(*bytes);
}

template <class T>
void save(Table& table, std::string_view at, const T& value) {
    table.put(at, encode(value));
}

// `visit(key, T)` returns false to stop.
template <class T, class Visit>
void each(const Table& table, std::string_view prefix, std::string_view from, Visit visit) {
    table.scan(prefix, from,
               [&](std::string_view at, std::string_view bytes) { return visit(at, decode<T>(bytes)); });
}

inline std::vector<std::string> keys_of(const Table& table, std::string_view prefix,
                                        std::size_t limit = SIZE_MAX) {
    std::vector<std::string> keys;
    table.scan(prefix, prefix, [&](std::string_view at, std::string_view /*value*/) {
        keys.emplace_back(at);
        return keys.size() < limit;
    });
    return keys;
}

inline void erase_all(Table& table, std::string_view prefix) {
    for (const auto& at : keys_of(table, prefix)) table.erase(at);
}

}  // namespace grid::store
