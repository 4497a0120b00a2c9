#include "cli/json.hpp"

#include <nlohmann/json.hpp>

namespace grid::cli {

std::string json_from_msgpack(std::string_view packed) {
    using Json = nlohmann::ordered_json;
    return Json::from_msgpack(packed).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace grid::cli
