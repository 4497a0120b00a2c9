#include "node/api/wire.hpp"

#include <utf8.h>

namespace grid::api {
namespace {

struct Failure {
    Error error;
    GRID_FIELDS(error)
};

}  // namespace

void wire::check_ok(Packed reply) {
    const auto ok = reply.find("ok");
    if (!ok) codec::malformed("a reply lacks \"ok\"");
    if (ok->boolean()) return;
    const auto found = reply.find("error");
    if (!found) codec::malformed("a failed reply lacks \"error\"");
    Error error;
    unpack(*found, error);
    throw Error(error);
}

std::string encode_error(const Error& error) {
    // It may quote the request, cut short anywhere.
    const Error readable{utf8::replace_invalid(error.message), utf8::replace_invalid(error.cure), error.code};
    return wire::encode_labelled("ok", false, Failure{readable});
}

}  // namespace grid::api
