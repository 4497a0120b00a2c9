#include "base/codec.hpp"

#define MSGPACK_NO_BOOST
#include <msgpack/null_visitor.hpp>
#include <msgpack/object.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>

#include <utf8.h>

#include <bit>

#include "base/text.hpp"

namespace grid {
namespace {

constexpr std::size_t max_depth = 32;

struct Appender {
    std::string& out;
    void write(const char* data, std::size_t size) { out.append(data, size); }
};

template <class Use>
void with_packer(std::string& out, Use use) {
    Appender appender{out};
    msgpack::packer<Appender> packer(appender);
    use(packer);
}

std::uint32_t length(std::size_t size) {
    GRID_ASSERT(size <= UINT32_MAX);
    return static_cast<std::uint32_t>(size);
}

// msgpack allocates for the counts that headers claim. This walk allocates nothing, and proves them first.
struct DepthCheck : msgpack::null_visitor {
    std::size_t depth = 0;
    bool start_array(std::uint32_t /*size*/) { return ++depth <= max_depth; }
    bool start_map(std::uint32_t /*size*/) { return ++depth <= max_depth; }
    bool end_array() { return depth-- > 0; }
    bool end_map() { return depth-- > 0; }
};

const msgpack::object& object_at(const void* pointer) {
    return *static_cast<const msgpack::object*>(pointer);
}

const msgpack::object& expect(const void* pointer, msgpack::type::object_type type, std::string_view name) {
    if (object_at(pointer).type != type) codec::malformed(fmt::format("expected {}", name));
    return object_at(pointer);
}

}  // namespace

void Packer::nil() {
    with_packer(out, [](auto& packer) { packer.pack_nil(); });
}
void Packer::boolean(bool value) {
    with_packer(out, [&](auto& packer) { value ? packer.pack_true() : packer.pack_false(); });
}
void Packer::integer(std::int64_t value) {
    with_packer(out, [&](auto& packer) { packer.pack_int64(value); });
}
void Packer::natural(std::uint64_t value) {
    with_packer(out, [&](auto& packer) { packer.pack_uint64(value); });
}
void Packer::real(double value) {
    // msgpack-cxx writes 2.0 as the integer 2, which would change an attribute's type.
    const auto bits = __builtin_bswap64(std::bit_cast<std::uint64_t>(value));
    out += '\xcb';
    out.append(reinterpret_cast<const char*>(&bits), sizeof bits);
}
void Packer::text(std::string_view value) {
    // Other languages refuse a whole message for one str that is not UTF-8, and a path need not be.
    if (named && !utf8::is_valid(value.begin(), value.end())) return binary(value);
    with_packer(out, [&](auto& packer) { packer.pack_str(length(value.size())); });
    out += value;
}
void Packer::binary(std::string_view value) {
    with_packer(out, [&](auto& packer) { packer.pack_bin(length(value.size())); });
    out += value;
}
void Packer::array(std::size_t size) {
    with_packer(out, [&](auto& packer) { packer.pack_array(length(size)); });
}
void Packer::map(std::size_t size) {
    with_packer(out, [&](auto& packer) { packer.pack_map(length(size)); });
}

Packed::Kind Packed::kind() const {
    switch (object_at(object_).type) {
        case msgpack::type::NIL: return Kind::nil;
        case msgpack::type::BOOLEAN: return Kind::boolean;
        case msgpack::type::POSITIVE_INTEGER:
        case msgpack::type::NEGATIVE_INTEGER: return Kind::integer;
        case msgpack::type::FLOAT32:
        case msgpack::type::FLOAT64: return Kind::real;
        case msgpack::type::STR:
        case msgpack::type::BIN: return Kind::text;
        case msgpack::type::ARRAY: return Kind::array;
        case msgpack::type::MAP: return Kind::map;
        default: return Kind::other;
    }
}

bool Packed::boolean() const { return expect(object_, msgpack::type::BOOLEAN, "true or false").via.boolean; }

std::int64_t Packed::integer(std::int64_t least, std::int64_t most) const {
    const auto& object = object_at(object_);
    if (object.type != msgpack::type::NEGATIVE_INTEGER) {
        return static_cast<std::int64_t>(natural(static_cast<std::uint64_t>(most)));
    }
    if (object.via.i64 < least) codec::malformed(fmt::format("expected a number of at least {}", least));
    return object.via.i64;
}

std::uint64_t Packed::natural(std::uint64_t most) const {
    const auto value = expect(object_, msgpack::type::POSITIVE_INTEGER, "a whole number from 0 up").via.u64;
    if (value > most) codec::malformed(fmt::format("expected a number of at most {}", most));
    return value;
}

double Packed::real() const {
    if (kind() == Kind::real) return object_at(object_).via.f64;
    if (kind() != Kind::integer) codec::malformed("expected a number");
    return static_cast<double>(integer(INT64_MIN, INT64_MAX));
}

std::string_view Packed::text() const {
    const auto& object = object_at(object_);
    if (object.type == msgpack::type::BIN) return {object.via.bin.ptr, object.via.bin.size};
    const auto& text = expect(object_, msgpack::type::STR, "text or bytes").via.str;
    return {text.ptr, text.size};
}

std::size_t Packed::array_size() const {
    return expect(object_, msgpack::type::ARRAY, "an array").via.array.size;
}
std::size_t Packed::map_size() const { return expect(object_, msgpack::type::MAP, "a map").via.map.size; }

Packed Packed::element(std::size_t index) const {
    if (index >= array_size()) codec::malformed("an array is too short");
    return Packed{&object_at(object_).via.array.ptr[index]};
}

Packed Packed::key(std::size_t index) const {
    GRID_ASSERT(index < map_size());
    return Packed{&object_at(object_).via.map.ptr[index].key};
}

Packed Packed::value(std::size_t index) const {
    GRID_ASSERT(index < map_size());
    return Packed{&object_at(object_).via.map.ptr[index].val};
}

std::optional<Packed> Packed::find(std::string_view name) const {
    for (std::size_t i = 0, size = map_size(); i < size; ++i) {
        if (key(i).kind() == Kind::text && key(i).text() == name) return value(i);
    }
    return std::nullopt;
}

struct Document::Handle {
    // Most are small, and malloc is several times quicker below 1 KiB.
    explicit Handle(std::size_t bytes) : zone(bytes < 512 ? 960 : MSGPACK_ZONE_CHUNK_SIZE) {}

    msgpack::zone zone;
    msgpack::object root;
};

Document::Document(std::string_view bytes) : handle_(std::make_unique<Handle>(bytes.size())) {
    DepthCheck check;
    std::size_t end = 0;
    if (!msgpack::parse(bytes.data(), bytes.size(), end, check) || end != bytes.size()) {
        codec::malformed(fmt::format("it is not one whole msgpack value, nested at most {} deep", max_depth));
    }
    const auto refer = [](msgpack::type::object_type, std::size_t, void*) { return true; };
    handle_->root = msgpack::unpack(handle_->zone, bytes.data(), bytes.size(), refer);
}

Document::~Document() = default;
Packed Document::root() const { return Packed{&handle_->root}; }

namespace codec {

std::string_view take_name(std::string_view& names) {
    const auto end = std::min(names.find(','), names.size());
    const auto name = trim(names.substr(0, end));
    names.remove_prefix(std::min(end + 1, names.size()));
    return name;
}

void malformed(std::string_view problem) {
    throw Error{fmt::format("malformed message: {}", problem),
                "send one msgpack map, with the fields that docs/api.md describes", "malformed"};
}

FieldReader::FieldReader(Packed from, std::string_view names)
    : from_(from),
      named_(from.kind() == Packed::Kind::map),
      present_(named_ ? 0 : from.array_size()),
      names_(names) {}

std::optional<Packed> FieldReader::next() {
    if (!named_) return index_ < present_ ? std::optional(from_.element(index_++)) : std::nullopt;
    name_ = take_name(names_);
    const auto found = from_.find(name_);
    return found && found->kind() != Packed::Kind::nil ? found : std::nullopt;
}

void FieldReader::blame(const Error& cause) const {
    throw Error{named_ ? fmt::format("{} in \"{}\"", cause.message, name_) : cause.message, cause.cure,
                cause.code};
}

}  // namespace codec
}  // namespace grid
