#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <utility>

// Lists a struct's members for base/codec.hpp. Stored and peer data is positional: append new members,
// with a default that old data can live with, and never reorder or remove one.
#define GRID_FIELDS(...)                                          \
    static constexpr std::string_view field_names = #__VA_ARGS__; \
    auto fields() { return std::tie(__VA_ARGS__); }               \
    auto fields() const { return std::tie(__VA_ARGS__); }

namespace grid {

// A string that travels as msgpack's bin type, because it need not be text.
struct Bytes : std::string {
    using std::string::string;
    Bytes(std::string data) : std::string(std::move(data)) {}
};

}  // namespace grid
