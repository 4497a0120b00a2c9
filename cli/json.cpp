#include "cli/json.hpp"

#include <nlohmann/json.hpp>

namespace grid::cli {
namespace {

using Json = nlohmann::ordered_json;

// The codec packs text that is not UTF-8 as bytes, which JSON lacks.
void bytes_to_text(Json& value) {
    if (value.is_binary()) value = std::string(value.get_binary().begin(), value.get_binary().end());
    if (!value.is_structured()) return;
    for (Json& inner : value) bytes_to_text(inner);
}

}  // namespace

std::string json_from_msgpack(std::string_view packed) {
    Json value = Json::from_msgpack(packed);
    bytes_to_text(value);
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace grid::cli
