#pragma once

#include <string>
#include <string_view>
#include <utility>

// Lists a struct's members for base/codec.hpp. Stored and peer data is positional: append new members,
// with a default that old data can live with, and never reorder or remove one.
// They are handed to a function, since a tuple for each struct is slow to compile.
#define GRID_FIELDS(...)                                              \
    static constexpr std::string_view field_names = #__VA_ARGS__;     \
    auto with_fields(auto&& visitor) { return visitor(__VA_ARGS__); } \
    auto with_fields(auto&& visitor) const { return visitor(__VA_ARGS__); }

namespace grid {

// A string that travels as msgpack's bin type, because it need not be text.
struct Bytes : std::string {
    using std::string::string;
    Bytes(std::string data) : std::string(std::move(data)) {}
};

}  // namespace grid
