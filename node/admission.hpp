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
    std::string spare_name;
    GRID_FIELDS(format, pool, secret, name, address, only_owner, spare_name)
};

struct JoinReply {
    std::optional<Error> refusal;
    Admit::Reply welcome;
    bool blocked = false;  // the newcomer could not be dialled back
    GRID_FIELDS(refusal, welcome, blocked)
};

// Redeems a token for `key`. Any other message is refused.
void answer_stranger(Context& context, const gossip::PublicKey& key, std::string_view message,
                     const std::function<void(std::string)>& reply);

}  // namespace grid::node
