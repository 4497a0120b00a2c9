#pragma once

// The one conversation that a key outside the roster can have.

#include "node/context.hpp"
#include "node/coordinator/requests.hpp"

namespace grid::node {

struct JoinRequest {
    std::uint32_t format = store::format_level;
    Bytes pool;
    Bytes secret;
    std::string name;
    std::string address;
    std::string only_owner;
    GRID_FIELDS(format, pool, secret, name, address, only_owner)
};

struct JoinReply {
    std::optional<Error> refusal;
    Admit::Reply welcome;
    GRID_FIELDS(refusal, welcome)
};

// Redeems a token for `key`. Any other message is refused.
void answer_stranger(Context& context, const gossip::PublicKey& key, std::string_view message,
                     const std::function<void(std::string)>& reply);

}  // namespace grid::node
