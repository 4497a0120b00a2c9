#include "node/service/draining.hpp"

#include "node/api/site_messages.hpp"
#include "node/coordinator/requests.hpp"

namespace grid::node {
namespace {

NodeId member_named(const Context& context, const std::string& name) {
    const NodeId node = context.view.roster().named(name);
    if (node != no_node) return node;
    throw Error{fmt::format("the pool has no node named \"{}\"", printable(name.substr(0, 100))),
                "`grid status` lists them", "not_found"};
}

void drain(Context& context, Health& health, const Client& client, const api::Drain& request,
           const Then<Done>& then) {
    const bool is_own_script = client.trusted && !request.script.empty() &&
                               context.view.roster().named(request.name) == context.self;
    if (!is_own_script) require_admin(client, "drain machines");
    const NodeId node = member_named(context, request.name);
    std::vector<std::string> reasons;
    store::add_reasons(reasons, request.reason);
    if (reasons.empty()) throw Error{"a drain needs a reason", "say why, for `grid status` to show"};
    // This needs no coordinator.
    if (is_own_script) {
        health.hear(request.script, request.reason);
        return then(Done{});
    }
    context.view.roster().require_format(4, "draining a machine");
    std::vector<std::string> all = context.view.roster().members.at(node).drained_for;
    store::add_reasons(all, request.reason);
    if (std::ranges::count(all, reasons.back()) == 0)
        throw Error{fmt::format("{} is drained, and has no room for another reason", request.name),
                    "resume it, and drain it again with fewer", "too_large"};
    context.coordinator.ask(Propose{store::Drain{node, join(reasons, ";")}},
                            or_fail(then, [then](const Propose::Reply&) { then(Done{}); }));
}

std::string why_still_out(const View& view, NodeId node) {
    const Advert* advert = view.advert(node);
    if (!view.alive(node) || advert == nullptr) return "it is down";
    if (advert->leaving || !advert->problem.empty())
        return advert->leaving ? "it is stopping" : advert->problem;
    const auto resumable = std::min<std::ptrdiff_t>(advert->resumable, std::ssize(advert->faults));
    return join({advert->faults.begin() + resumable, advert->faults.end()}, "; ");
}

void resume(Context& context, Health& health, const Client& client, const api::Resume& request,
            const Then<api::Resume::Reply>& then) {
    require_admin(client, "resume machines");
    const NodeId node = member_named(context, request.name);
    const auto answer = [&context, &health, node, then, name = request.name](const Propose::Reply&) {
        if (node == context.self) health.resume();
        const std::string why = why_still_out(context.view, node);
        then(api::Resume::Reply{why.empty() ? "" : fmt::format("{} still takes no jobs: {}", name, why)});
    };
    if (node == context.self && context.view.roster().format < 4) return answer({});
    context.view.roster().require_format(4, "resuming another machine");
    context.coordinator.ask(Propose{store::Drain{node}}, or_fail(then, answer));
}

}  // namespace

void serve_draining(Context& context, Health& health, Ops& ops) {
    ops.serve<api::Drain>(std::bind_front(drain, std::ref(context), std::ref(health)));
    ops.serve<api::Resume>(std::bind_front(resume, std::ref(context), std::ref(health)));
}

}  // namespace grid::node
