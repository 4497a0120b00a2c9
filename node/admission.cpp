#include "node/admission.hpp"

namespace grid::node {
namespace {

JoinRequest read_request(std::string_view message, const store::Roster& roster) {
    JoinRequest request;
    try {
        request = decode<JoinRequest>(message);
    } catch (const Error&) {
        request = {};
    }
    if (request.secret.empty())
        throw Error{"this key is not a member of the pool", "join with `grid up --join TOKEN`", "denied"};
    if (request.pool != roster.pool) {
        throw Error{"the token is for another pool", "type `grid invite` on a member of this one", "denied"};
    }
    if (request.format < roster.format) {
        throw Error{fmt::format("the pool writes format {}, and this grid reads formats up to {}",
                                roster.format, request.format),
                    "upgrade grid on this machine", "denied"};
    }
    gossip::parse_address(request.address);
    return request;
}

}  // namespace

void answer_stranger(Context& context, const gossip::PublicKey& key, std::string_view message,
                     const std::function<void(std::string)>& reply) {
    const auto refuse = [reply](const Error& error) { reply(encode(JoinReply{error})); };
    try {
        const JoinRequest request = read_request(message, context.view.roster());
        const Admit admit{{store::hash_of_secret(request.secret), {request.name, {request.address, key}}},
                          request.only_owner,
                          request.spare_name};
        context.coordinator.ask(admit, or_fail(refuse, [&context, reply](const Admit::Reply& welcome) {
                                    context.view.adopt(welcome.roster);
                                    reply(encode(JoinReply{.welcome = welcome}));
                                }));
    } catch (const Error& error) {
        refuse(error);
    }
}

}  // namespace grid::node
