#include "node/service/service.hpp"

#include <cmath>

#include "job/eval.hpp"
#include "node/api/wire.hpp"
#include "node/service/health.hpp"
#include "node/service/logs.hpp"
#include "node/settings.hpp"

namespace grid::node {
namespace {

constexpr std::size_t max_unanswered = 20'000;
constexpr std::size_t max_unanswered_bytes = 8 * api::max_message_bytes;
constexpr std::size_t max_ids = 100'000;
constexpr std::size_t max_reason_bytes = 1000;
constexpr std::size_t contacts_in_token = 3;

// Short, because `grid status` matters most when the coordinator is gone.
constexpr Millis status_patience = 1s;
constexpr Millis wait_slice = 5s;
// The node cannot tell when a client has gone, so no wait is endless.
constexpr Millis default_wait = 1h;

std::vector<job::Selector> selectors_of(const std::vector<std::string>& ids) {
    if (ids.size() > max_ids) {
        throw Error{fmt::format("the request names more than {} ids", max_ids), "name whole batches instead",
                    "too_large"};
    }
    std::vector<job::Selector> selectors;
    selectors.reserve(ids.size());
    for (const std::string& id : ids) selectors.push_back(job::Selector::parse(id));
    return selectors;
}

Millis from_seconds(double seconds, std::string_view field) {
    constexpr double century = 100 * 365 * 86400.0;
    if (std::isnan(seconds) || seconds < 0)
        throw Error{fmt::format("\"{}\" is negative or not a number", field), "give it in seconds"};
    return Millis{std::llround(std::min(seconds, century) * 1000)};
}

void require_admin(const Client& client, std::string_view action) {
    if (client.caller.admin) return;
    throw Error{fmt::format("{} may not {}", client.caller.name, action),
                "use sudo, or ask to be among the pool's admins", "denied"};
}

// This node, then others that are likely to be up when the token is used.
std::vector<gossip::Contact> contacts_of(const Context& context) {
    const auto& members = context.view.roster().members;
    std::vector<gossip::Contact> contacts{
        {context.view.advert(context.self)->address, members.at(context.self).contact.key}};
    for (const auto& [id, member] : members) {
        const bool dependable =
            id != context.self && member.role != store::Role::member && context.view.staying(id);
        if (dependable && contacts.size() < contacts_in_token) contacts.push_back(member.contact);
    }
    return contacts;
}

}  // namespace

template <class Request>
bool Service::dispatch(std::string_view op, Packed fields, const Client& client,
                       const Then<std::string>& then) {
    if (op != Request::op) return false;
    using Reply = typename Request::Reply;
    Request request;
    unpack(fields, request);
    on(client, std::move(request),
       Then<Reply>(or_fail(then, [then](const Reply& reply) { then(api::encode_reply(reply)); })));
    return true;
}

void Service::handle(User user, const std::string& name, bool trusted, std::string_view request,
                     const std::function<void(std::string)>& reply) {
    ++unanswered_;
    unanswered_bytes_ += request.size();
    const Then<std::string> then = [this, reply, bytes = request.size()](Result<std::string> result) {
        --unanswered_;
        unanswered_bytes_ -= bytes;
        reply(result ? std::move(*result) : api::encode_error(result.error()));
    };
    try {
        if (request.size() > api::max_message_bytes) {
            throw Error{"the request is larger than " + format_size(api::max_message_bytes),
                        "send large inputs with \"upload\", or split the batch", "too_large"};
        }
        if (unanswered_ > max_unanswered || unanswered_bytes_ > max_unanswered_bytes) {
            throw Error{"this node has too many requests under way", "try again in a moment", "busy"};
        }
        const Document document(request);
        const auto op = document.root().find("op");
        if (!op) codec::malformed("it has no \"op\"");
        const Client client{
            user,
            {name, trusted || std::ranges::count(context_.view.roster().settings.admins, name) > 0},
            trusted};
        const auto dispatch_any = [&]<class... Request>() {
            if ((dispatch<Request>(op->text(), document.root(), client, then) || ...)) return;
            throw Error{fmt::format("there is no op \"{}\"", printable(op->text().substr(0, 80))),
                        "use one of " + join({std::string(Request::op)...}, ", ")};
        };
        using namespace api;
        dispatch_any.
        operator()<Status, Invite, Config, Reserve, Upload, Submit, Jobs, History, Wait, Logs, Remove, Hold,
                   Release, Events, Eval, Fetch, Collect, RemoveNode, Recover, Backup, Restore>();
    } catch (const Error& error) {
        then(error);
    }
}

void Service::status(const Then<api::Status::Reply>& then) {
    const auto answered = [this, then](Result<api::Status::Reply> answer) {
        const View& view = context_.view;
        api::Status::Reply reply =
            answer ? std::move(*answer) : api::Status::Reply{.warning = answer.error().message};
        for (const auto& member : view.roster().members) {
            if (!reply.coordinator) reply.nodes.push_back(view.status_of(member.first));
        }
        reply.node = view.roster().name_of(context_.self);
        add_health(reply, view);
        std::ranges::sort(reply.nodes, {}, &api::NodeStatus::name);
        then(std::move(reply));
    };
    context_.coordinator.ask(GetStatus{}, answered, status_patience);
}

void Service::on(const Client& /*client*/, api::Status /*request*/, const Then<api::Status::Reply>& then) {
    status(then);
}

void Service::on(const Client& client, const api::Invite& request, const Then<api::Invite::Reply>& then) {
    require_admin(client, "invite machines");
    Settings checked;
    checked.merge(request.settings, request.attributes);
    const gossip::Token token{context_.view.roster().pool, contacts_of(context_),
                              context_.environment.random_secret()};
    const store::Invitation invitation{store::hash_of_secret(token.secret),
                                       from_seconds(request.expires, "expires"), request.uses,
                                       request.attributes, request.settings};
    context_.coordinator.ask(Propose{invitation}, or_fail(then, [then, token](const Propose::Reply&) {
                                 then(api::Invite::Reply{gossip::format_token(token)});
                             }));
}

void Service::on(const Client& client, const api::Config& request, const Then<api::Config::Reply>& then) {
    const auto show = [this, then](const Propose::Reply&) {
        queries_.ask(GetSettings{}, then,
                     [then](const store::PoolSettings& settings, const std::string& warning) {
                         then(api::Config::Reply{settings.shown(), warning});
                     });
    };
    if (request.set.empty()) return show({});
    require_admin(client, "change the pool's settings");
    store::PoolSettings checked;
    for (const auto& [name, value] : request.set) checked.set(name, value);
    context_.coordinator.ask(Propose{store::Configure{request.set}}, or_fail(then, show));
}

void Service::on(const Client& client, const api::RemoveNode& request,
                 const Then<api::RemoveNode::Reply>& then) {
    require_admin(client, "remove machines");
    context_.coordinator.ask(Dismiss{request}, then);
}

void Service::on(const Client& client, const api::Recover& request, const Then<api::Recover::Reply>& then) {
    require_admin(client, "recover the pool");
    recovery_.recover(request, then);
}

void Service::on(const Client& client, const api::Backup& request, const Then<api::Backup::Reply>& then) {
    require_admin(client, "back up the pool");
    backups_.backup(request, then);
}

// A backup names the users and folders that this machine will write to.
void Service::on(const Client& client, api::Restore request, const Then<api::Restore::Reply>& then) {
    if (!client.trusted) throw Error{client.caller.name + " may not restore the pool", "use sudo", "denied"};
    backups_.restore(std::move(request), then);
}

void Service::on(const Client& client, const api::Fetch& request, const Then<api::Fetch::Reply>& then) {
    fetches_.fetch(client.caller, request, then);
}

void Service::on(const Client& client, const api::Collect& request, const Then<api::Collect::Reply>& then) {
    fetches_.collect(client.caller, request, then);
}

void Service::on(const Client& client, const api::Reserve& request, const Then<api::Reserve::Reply>& then) {
    submissions_.reserve(client, request.key, 0,
                         or_fail(then, [then](job::BatchId id) { then(api::Reserve::Reply{id}); }));
}

void Service::on(const Client& client, api::Upload request, const Then<Done>& then) {
    submissions_.upload(client, std::move(request), then);
}

void Service::on(const Client& client, api::Submit request, const Then<api::Submit::Reply>& then) {
    submissions_.submit(client, std::move(request), then);
}

void Service::on(const Client& client, const api::Jobs& request, const Then<api::JobPage>& then) {
    list({client.caller, selectors_of(request.ids), false, request.all_users, 0, request.after}, then);
}

void Service::list(const ListJobs& request, const Then<api::JobPage>& then) {
    queries_.ask(request, then, [then](api::JobPage page, std::string warning) {
        page.warning = std::move(warning);
        then(std::move(page));
    });
}

void Service::on(const Client& client, const api::History& request, const Then<api::JobPage>& then) {
    list({client.caller, selectors_of(request.ids), true, request.all_users, request.limit, request.after},
         then);
}

void Service::on(const Client& client, const api::Wait& request, const Then<api::Wait::Reply>& then) {
    const std::vector<job::Selector> jobs = selectors_of(request.ids);
    if (jobs.empty()) throw Error{"there is nothing to wait for", R"(name some jobs, as in "ids": ["7"])"};
    const Millis timeout = request.timeout ? from_seconds(*request.timeout, "timeout") : default_wait;
    const auto add_ads = [this, then, named = ListJobs{client.caller, jobs}](api::Wait::Reply reply) {
        list(named, or_fail(then, [then, reply = std::move(reply)](api::JobPage page) mutable {
                 reply.jobs = std::move(page.jobs);
                 reply.next = std::move(page.next);
                 then(std::move(reply));
             }));
    };
    await(jobs, context_.now(), timeout, request.ads ? Then<api::Wait::Reply>(or_fail(then, add_ads)) : then);
}

void Service::await(const std::vector<job::Selector>& jobs, Millis since, Millis timeout,
                    const Then<api::Wait::Reply>& then) {
    const auto left = [this, since, timeout] { return since + timeout - context_.now(); };
    const auto answered = [this, jobs, since, timeout, left, then](Await::Reply reply,
                                                                   const std::string& warning) {
        if (reply) reply->warning = warning;
        if (reply) return then(std::move(*reply));
        if (!warning.empty()) throw context_.view.unavailable();
        if (left() > 0ms) return await(jobs, since, timeout, then);
        throw Error{fmt::format("the jobs have not ended after {}", format_duration(timeout)),
                    "wait longer; `grid jobs` says what they are doing", "timeout"};
    };
    queries_.ask(Await{jobs, std::clamp<Millis>(left(), 0ms, wait_slice)}, then, answered,
                 std::clamp<Millis>(left(), status_patience, CoordinatorLink::usual_patience));
}

void Service::on(const Client& client, const api::Logs& request, const Then<api::Logs::Reply>& then) {
    read_logs(context_, queries_, transfer_, client.caller, request, then);
}

void Service::on(const Client& client, const api::Remove& request, const Then<api::JobAction::Reply>& then) {
    act(client, store::Verb::remove, api::Remove::op, request, then);
}

void Service::on(const Client& client, const api::Hold& request, const Then<api::JobAction::Reply>& then) {
    act(client, store::Verb::hold, api::Hold::op, request, then);
}

void Service::on(const Client& client, const api::Release& request, const Then<api::JobAction::Reply>& then) {
    act(client, store::Verb::release, api::Release::op, request, then);
}

void Service::act(const Client& client, store::Verb verb, std::string_view op, const api::JobAction& request,
                  const Then<api::JobAction::Reply>& then) {
    if (request.ids.empty() && !request.all) throw Error{"no job is named", R"(give "ids", or "all": true)"};
    if (request.reason.size() > max_reason_bytes) {
        throw Error{fmt::format("the reason is longer than {} bytes", max_reason_bytes), "shorten it",
                    "too_large"};
    }
    const std::string reason = fmt::format(
        "{} (by user {})", request.reason.empty() ? fmt::format("via grid {}", op) : request.reason,
        client.caller.name);
    const store::Act command{context_.random(),         verb,        client.caller,
                             selectors_of(request.ids), request.all, reason};
    context_.coordinator.ask(Propose{command}, or_fail(then, [then](const Propose::Reply& reply) {
                                 then(api::JobAction::Reply{reply.answer});
                             }));
}

void Service::on(const Client& /*client*/, api::Events request, const Then<api::Events::Reply>& then) {
    queries_.ask(
        GetEvents{request.after}, then,
        [then](const std::vector<store::Event>& events, const std::string& warning) {
            constexpr std::array kinds{"submitted", "started",  "requeued", "finished",
                                       "held",      "released", "removed"};
            api::Events::Reply reply{.warning = warning};
            for (const store::Event& event : events) {
                reply.events.push_back({event.number, kinds.at(static_cast<std::size_t>(event.kind)),
                                        event.time / 1s, event.batch, event.first, event.end - event.first});
            }
            then(std::move(reply));
        });
}

void Service::on(const Client& /*client*/, const api::Eval& request, const Then<api::Eval::Reply>& then) {
    const auto work = [request, time = context_.environment.wall() / 1s, seed = context_.random()] {
        const classad::Value value = job::eval_text(request.expr, request.my, request.target, time, seed);
        return api::Eval::Reply{std::string(value.type_name()), job::to_plain(value)};
    };
    in_background(context_.environment, Threads::files, work, then);
}

}  // namespace grid::node
