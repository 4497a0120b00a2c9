#pragma once

// The API's messages as bytes: a struct's fields by name, with "op" or "ok" beside them.

#include <string>
#include <string_view>

#include "base/codec.hpp"

namespace grid::api {

namespace wire {

// One map of `label` and the fields of `message`.
template <class Label, class Message>
std::string encode_labelled(std::string_view name, const Label& label, const Message& message) {
    Packer to{.named = true};
    message.with_fields([&](const auto&... fields) {
        to.map(1 + sizeof...(fields));
        to.text(name);
        pack(to, label);
        codec::pack_fields(to, Message::field_names, fields...);
    });
    return std::move(to.out);
}

// Throws the Error that a failed reply holds.
void check_ok(Packed reply);

}  // namespace wire

template <class Request>
std::string encode_request(const Request& request) {
    return wire::encode_labelled("op", std::string(Request::op), request);
}

template <class Reply>
std::string encode_reply(const Reply& reply) {
    return wire::encode_labelled("ok", true, reply);
}

std::string encode_error(const Error& error);

// Throws the node's Error, or one with the code "malformed".
template <class Reply>
Reply decode_reply(std::string_view bytes) {
    const Document document(bytes);
    wire::check_ok(document.root());
    Reply reply{};
    unpack(document.root(), reply);
    return reply;
}

}  // namespace grid::api
