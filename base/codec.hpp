#pragma once

// msgpack for structs that have GRID_FIELDS, and for numbers, enums, durations, strings, byte arrays,
// optionals, vectors, sets, maps, pairs and variants of those. A variant is [index, value]: append
// alternatives only. A type may instead define pack(Packer&) const and unpack(Packed). Only codec.cpp
// includes msgpack itself.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/fields.hpp"

namespace grid {

class Packer {
public:
    bool named = false;  // structs become maps, not arrays
    std::string out;

    void nil();
    void boolean(bool value);
    void integer(std::int64_t value);
    void natural(std::uint64_t value);
    void real(double value);
    void text(std::string_view value);
    void binary(std::string_view value);
    void array(std::size_t size);
    void map(std::size_t size);
};

// One value inside a Document. Asking for the wrong type throws Error.
class Packed {
public:
    enum class Kind { nil, boolean, integer, real, text, array, map, other };
    explicit Packed(const void* object) : object_(object) {}

    Kind kind() const;
    bool boolean() const;
    std::int64_t integer(std::int64_t least, std::int64_t most) const;
    std::uint64_t natural(std::uint64_t most) const;
    double real() const;
    std::string_view text() const;  // str or bin
    std::size_t array_size() const;
    std::size_t map_size() const;
    Packed element(std::size_t index) const;
    Packed key(std::size_t index) const;
    Packed value(std::size_t index) const;
    std::optional<Packed> find(std::string_view name) const;

private:
    const void* object_;
};

// Exactly one msgpack value. It refers to `bytes`, and takes memory in proportion to them whatever they
// claim.
class Document {
public:
    explicit Document(std::string_view bytes);
    ~Document();
    Packed root() const;

private:
    struct Handle;
    std::unique_ptr<Handle> handle_;
};

namespace codec {

template <class T, template <class...> class Template>
inline constexpr bool is = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is<Template<Arguments...>, Template> = true;
template <class T>
inline constexpr bool is_byte_array = false;
template <std::size_t N>
inline constexpr bool is_byte_array<std::array<std::uint8_t, N>> = true;

// A time or duration beyond this, some 8,900 years either way, is read as this. It still means "never", and
// 32,000 of them can be added up without overflow.
inline constexpr std::chrono::milliseconds longest_duration{std::int64_t{1} << 48U};

// Removes and returns the first of the comma-separated names.
std::string_view take_name(std::string_view& names);
[[noreturn]] void malformed(std::string_view problem);

}  // namespace codec

template <class T>
void pack(Packer& to, const T& value);

namespace codec {

template <class T>
void pack_field(Packer& to, std::string_view& names, const T& field) {
    if (to.named) to.text(take_name(names));
    pack(to, field);
}

void pack_fields([[maybe_unused]] Packer& to, [[maybe_unused]] std::string_view names,
                 const auto&... fields) {
    (pack_field(to, names, fields), ...);
}

}  // namespace codec

template <class T>
void pack(Packer& to, const T& value) {
    if constexpr (requires { value.pack(to); }) {
        value.pack(to);
    } else if constexpr (requires { T::field_names; }) {
        value.with_fields([&](const auto&... fields) {
            to.named ? to.map(sizeof...(fields)) : to.array(sizeof...(fields));
            codec::pack_fields(to, T::field_names, fields...);
        });
    } else if constexpr (std::is_same_v<T, bool>) {
        to.boolean(value);
    } else if constexpr (std::is_enum_v<T>) {
        pack(to, static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
        to.real(value);
    } else if constexpr (std::is_unsigned_v<T>) {
        to.natural(value);
    } else if constexpr (std::is_integral_v<T>) {
        to.integer(value);
    } else if constexpr (codec::is<T, std::chrono::duration>) {
        to.integer(value.count());
    } else if constexpr (std::is_same_v<T, Bytes>) {
        to.binary(value);
    } else if constexpr (std::is_same_v<T, std::string>) {
        to.text(value);
    } else if constexpr (codec::is_byte_array<T>) {
        to.binary({reinterpret_cast<const char*>(value.data()), value.size()});
    } else if constexpr (codec::is<T, std::optional>) {
        value ? pack(to, *value) : to.nil();
    } else if constexpr (codec::is<T, std::pair>) {
        to.array(2);
        pack(to, value.first);
        pack(to, value.second);
    } else if constexpr (codec::is<T, std::variant>) {
        to.array(2);
        to.natural(value.index());
        std::visit([&](const auto& held) { pack(to, held); }, value);
    } else if constexpr (requires { typename T::mapped_type; }) {
        to.map(value.size());
        for (const auto& entry : value) {
            pack(to, entry.first);
            pack(to, entry.second);
        }
    } else {
        to.array(value.size());
        for (const auto& element : value) pack(to, element);
    }
}

template <class T>
void unpack(Packed from, T& value);

namespace codec {

// Reads a struct's fields in turn. Those that are missing keep their defaults and unknown ones are ignored,
// so old and new releases mix.
class FieldReader {
public:
    FieldReader(Packed from, std::string_view names);

    template <class T>
    void read(T& field) {
        try {
            if (const auto found = next()) unpack(*found, field);
        } catch (const Error& cause) {
            blame(cause);
        }
    }

private:
    std::optional<Packed> next();
    [[noreturn]] void blame(const Error& cause) const;

    Packed from_;
    bool named_;
    std::size_t present_, index_ = 0;
    std::string_view names_, name_;
};

template <class Variant, std::size_t... Index>
void unpack_alternative(Packed from, std::size_t index, Variant& value, std::index_sequence<Index...>) {
    ((index == Index ? unpack(from, value.template emplace<Index>()) : void()), ...);
}

}  // namespace codec

template <class T>
void unpack(Packed from, T& value) {
    if constexpr (requires { value.unpack(from); }) {
        value.unpack(from);
    } else if constexpr (requires { T::field_names; }) {
        codec::FieldReader reader(from, T::field_names);
        value.with_fields([&](auto&... fields) { (reader.read(fields), ...); });
    } else if constexpr (std::is_same_v<T, bool>) {
        value = from.boolean();
    } else if constexpr (std::is_enum_v<T>) {
        std::underlying_type_t<T> number{};
        unpack(from, number);
        value = static_cast<T>(number);
    } else if constexpr (std::is_floating_point_v<T>) {
        value = from.real();
    } else if constexpr (std::is_unsigned_v<T>) {
        value = static_cast<T>(from.natural(std::numeric_limits<T>::max()));
    } else if constexpr (std::is_integral_v<T>) {
        value = static_cast<T>(from.integer(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
    } else if constexpr (codec::is<T, std::chrono::duration>) {
        typename T::rep count{};
        unpack(from, count);
        constexpr T longest = std::chrono::duration_cast<T>(codec::longest_duration);
        value = std::clamp(T{count}, -longest, longest);
    } else if constexpr (std::is_base_of_v<std::string, T>) {
        value.assign(from.text());
    } else if constexpr (codec::is_byte_array<T>) {
        if (from.text().size() != value.size()) codec::malformed("a key or hash has the wrong length");
        std::copy_n(from.text().begin(), value.size(), value.begin());
    } else if constexpr (codec::is<T, std::optional>) {
        from.kind() == Packed::Kind::nil ? value.reset() : unpack(from, value.emplace());
    } else if constexpr (codec::is<T, std::pair>) {
        unpack(from.element(0), value.first);
        unpack(from.element(1), value.second);
    } else if constexpr (codec::is<T, std::variant>) {
        constexpr std::size_t count = std::variant_size_v<T>;
        const std::size_t index = from.element(0).natural(count - 1);
        codec::unpack_alternative(from.element(1), index, value, std::make_index_sequence<count>{});
    } else if constexpr (requires { typename T::mapped_type; }) {
        value.clear();
        for (std::size_t i = 0, size = from.map_size(); i < size; ++i) {
            typename T::key_type key{};
            unpack(from.key(i), key);
            unpack(from.value(i), value[std::move(key)]);
        }
    } else {
        value.clear();
        for (std::size_t i = 0, size = from.array_size(); i < size; ++i) {
            typename T::value_type element{};
            unpack(from.element(i), element);
            value.insert(value.end(), std::move(element));
        }
    }
}

// Compact, for disk and peers.
template <class T>
std::string encode(const T& value) {
    Packer packer;
    pack(packer, value);
    return std::move(packer.out);
}

// Reads structs in either form. Throws Error with the code "malformed".
template <class T>
T decode(std::string_view bytes) {
    T value{};
    unpack(Document(bytes).root(), value);
    return value;
}

}  // namespace grid
