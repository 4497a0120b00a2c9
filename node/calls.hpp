#pragma once

#include <deque>
#include <map>

#include "base/codec.hpp"
#include "node/timers.hpp"
#include "store/pool/roster.hpp"

namespace grid::node {

// The code of a call that got no answer. The request may or may not have been acted on.
inline constexpr const char* unreachable = "unreachable";

// Typed notes and requests between nodes, this one included. A message is a struct with a `kind`, and a
// request also has a `Reply`. The network may lose, repeat and reorder them.
class Calls {
public:
    Calls(NodeId self, Environment& environment, Timers& timers, std::uint64_t seed)
        : self_(self), environment_(environment), timers_(timers), next_call_(seed >> 1U) {}

    // Messages carry these. One of another epoch is dropped; if that is an older one, `on_outdated` hears.
    void set_pool(std::uint32_t format, store::Epoch epoch) { format_ = format, epoch_ = epoch; }
    std::function<void(NodeId)> on_outdated;
    // Members that are heard only on some matters, and only for the users whose names have these endings.
    void set_limited(std::map<NodeId, std::string> suffixes) { limited_ = std::move(suffixes); }
    // Throws Error unless that node may speak for that user.
    void check_user(NodeId from, const std::string& user, bool as_admin = false) const;
    // While muted, it neither sends to peers nor hears them.
    void mute(bool muted) { muted_ = muted; }

    // A note with a member `format` goes out in that format, whatever the pool's.
    template <class Note>
    void tell(NodeId to, const Note& note) {
        std::uint32_t format = format_;
        if constexpr (requires { Note::format; }) format = Note::format;
        send(to, gossip::Lane::control, Purpose::note, Note::kind, 0, encode(note), format);
    }

    // `handle(from, note)`
    template <class Note, class Handle>
    void listen(Handle handle) {
        handlers_[Note::kind].run = [handle](NodeId from, std::string_view body, const Then<std::string>&) {
            handle(from, decode<Note>(body));
        };
        handlers_[Note::kind].any_epoch = requires { Note::any_epoch; };
    }

    template <class Request>
    void call(NodeId to, const Request& request, Millis timeout, Then<typename Request::Reply> then) {
        call(to, Request::kind, encode(request), timeout, decoding(std::move(then)), bulk_from<Request>());
    }
    void call(NodeId to, std::string_view kind, std::string body, Millis timeout, Then<std::string> then,
              std::size_t bulk_from = SIZE_MAX);

    // `handle(from, request, then)`. An Error that it throws is the reply.
    template <class Request, class Handle>
    void serve(Handle handle, gossip::Lane reply_lane = gossip::Lane::control) {
        using Reply = typename Request::Reply;
        const auto run = [this, handle](NodeId from, std::string_view body, const Then<std::string>& reply) {
            handle(from, checked(from, decode<Request>(body)),
                   Then<Reply>(or_fail(reply, [reply](const Reply& value) { reply(encode(value)); })));
        };
        handlers_[Request::kind] = {run, reply_lane == gossip::Lane::bulk ? 0 : bulk_from<Request>()};
    }

    template <class Reply>
    static Then<std::string> decoding(Then<Reply> then) {
        return or_fail(then, [then](const std::string& body) { then(decode<Reply>(body)); });
    }

    void receive(NodeId from, std::string_view bytes);
    // Hands over what this node sent to itself. False if there was nothing.
    bool receive_own();
    // Fails the calls that wait for this peer.
    void give_up_on(NodeId peer);

private:
    enum class Purpose : std::uint8_t { note, request, reply, refusal };
    struct Envelope;
    struct Handler {
        std::function<void(NodeId, std::string_view, const Then<std::string>&)> run;
        std::size_t bulk_from = SIZE_MAX;  // of replies
        bool any_epoch = false;
    };
    struct Pending {
        Timers::Id timeout;
        Then<std::string> then;
    };
    using CallId = std::pair<NodeId, std::uint64_t>;

    // A request may name the size from which it and its reply take the bulk lane.
    template <class Request>
    static constexpr std::size_t bulk_from() {
        if constexpr (requires { Request::bulk_from; }) return Request::bulk_from;
        return SIZE_MAX;
    }

    template <class Request>
    Request checked(NodeId from, Request request) const {
        if constexpr (requires { request.caller; })
            check_user(from, request.caller.name, request.caller.admin);
        if constexpr (requires { request.user; }) check_user(from, request.user);
        if constexpr (requires { request.owner; }) check_user(from, request.owner);
        return request;
    }

    void send(NodeId to, gossip::Lane lane, Purpose purpose, std::string_view kind, std::uint64_t call,
              std::string body, std::uint32_t format);
    bool audible(NodeId from, const Envelope& envelope);
    void handle(NodeId from, const Envelope& envelope);
    void complete(CallId id, Result<std::string> result);

    NodeId self_;
    Environment& environment_;
    Timers& timers_;
    std::uint64_t next_call_;  // starts at random, so that a reply to an earlier run matches nothing
    std::map<std::string_view, Handler> handlers_;
    std::map<CallId, Pending> pending_;
    std::deque<std::string> own_;
    std::map<NodeId, std::string> limited_;
    std::uint32_t format_ = 1;
    store::Epoch epoch_;
    bool muted_ = false;
};

}  // namespace grid::node
