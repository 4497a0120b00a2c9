#include "gossip/membership.hpp"

#include <map>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "gossip/beliefs.hpp"
#include "gossip/lifeguard.hpp"

namespace grid::gossip {
namespace {

// Somebody probes a dead node within about one period, whatever the size of the pool.
constexpr Millis probe_period = 500ms;
// Far above a LAN's round trip, because a probe may have to connect first, to a machine full of jobs.
constexpr Millis direct_timeout = 300ms;
constexpr Millis probe_timeout = 1s;
constexpr Millis nack_after = 500ms;  // early enough to arrive within probe_timeout
constexpr std::size_t helper_count = 3;
constexpr std::size_t max_relays = 256;  // a few is usual

// Peers told in each tick while there is news, which then reaches 50 nodes in about four ticks.
constexpr std::size_t fanout = 3;
constexpr std::size_t news_per_message = 32;  // about 1 KiB
constexpr std::size_t sync_page = 256;        // at most 16 KiB
constexpr std::size_t advert_overhead = 32;   // its id, version and framing
// A sync carries the whole pool, so a pause in proportion keeps the traffic flat.
constexpr Millis sync_pause = 1s;
constexpr Millis sync_pause_per_node = 20ms;
constexpr Millis retry_period = 1s;  // of one down peer

// A new peer ignores us until its own roster has caught up, so greetings are repeated.
constexpr Millis greeting_time = 5s;
constexpr Millis longest_greeting_pause = 400ms;
constexpr std::size_t greetings_per_tick = 4;
// In a large pool gossip gets this long to bring word of a newcomer, or all would connect to it.
constexpr Millis greeting_delay = 3s;

// A longer gap between calls means that this node stalled. The rest of it is held against no peer.
constexpr Millis longest_step = 4 * Membership::tick_period;

}  // namespace

class Membership::Protocol {
public:
    Protocol(NodeId self, std::uint64_t incarnation, Host& host, std::uint64_t seed, Millis now)
        : self_(self), host_(host), random_(seed), beliefs_(self, incarnation), last_call_(now) {}

    void set_roster(const std::vector<NodeId>& roster, Millis now);
    void set_advert(Bytes advert);
    void set_hint(Hint hint);
    void tick(Millis now);
    void receive(NodeId from, const Message& message, Millis now);
    void leave();
    const Beliefs::Entry* find(NodeId node) const { return beliefs_.find(node); }

private:
    struct Probe {
        NodeId target;
        std::uint64_t incarnation;  // a target that has since restarted or refuted is not accused
        Millis ask_helpers_at;
        Millis ends_at;
        std::optional<std::size_t> helpers;  // once they have been asked
        bool nacked = false;
    };
    // A probe made for another node.
    struct Relay {
        NodeId origin;
        std::uint64_t probe;
        Millis since;
        bool nacked = false;
    };
    struct Greeting {
        NodeId node;
        Millis ends_at;
        Millis pause = tick_period;
    };

    void on(NodeId, const News&) {}
    void on(NodeId from, const Ping& ping);
    void on(NodeId from, const Ack& ack);
    void on(NodeId from, const PingFor& request);
    void on(NodeId from, const Nack& nack);
    void on(NodeId from, const Sync& sync);
    void on(NodeId from, const Fetch& fetch);
    void on(NodeId from, const Adverts& reply);

    void advance_clock(Millis now);
    void hear(NodeId from, const Message& message);
    void start_probe();
    void ask_helpers(std::uint64_t number, Probe& probe);
    void review_probes();
    void review_relays();
    void greet();
    void push_news();
    void retry_down_peer();
    void send_sync(NodeId to, bool wants_reply);
    Message envelope(NodeId to, Message::Body body) const;
    void send(NodeId to, Message::Body body);
    void report_changes();

    NodeId self_;
    Host& host_;
    Random random_;
    Beliefs beliefs_;
    LocalHealth health_;
    Hint hint_;
    int hint_tellings_left_ = 0;
    bool synced_ = false;  // some peer has sent all that it believes
    bool left_ = false;

    Millis last_call_;
    Millis clock_{};  // the time that this node has been running well; all deadlines are on it
    Millis next_probe_{};
    Millis next_retry_{};
    Millis next_sync_{};

    std::uint64_t last_probe_ = 0;
    std::map<std::uint64_t, Probe> probes_;
    std::map<std::uint64_t, Relay> relays_;
    std::multimap<Millis, Greeting> greetings_;  // by when each is due
};

void Membership::Protocol::set_roster(const std::vector<NodeId>& roster, Millis now) {
    advance_clock(now);
    const std::set<NodeId> listed(roster.begin(), roster.end());
    std::vector<NodeId> removed;
    for (const auto& known : beliefs_.entries()) {
        if (known.first != self_ && !listed.contains(known.first)) removed.push_back(known.first);
    }
    for (const NodeId node : removed) beliefs_.remove(node);
    std::erase_if(greetings_, [&](const auto& due) { return !listed.contains(due.second.node); });

    Rotation added;  // shuffled, or every node that starts would sync with the same few
    for (const NodeId node : listed) {
        if (find(node) == nullptr) added.add(node);
        beliefs_.add(node);
    }
    const Millis due = synced_ && beliefs_.is_large() ? clock_ + greeting_delay : clock_;
    for (const NodeId node : added.deal(added.size(), random_)) {
        greetings_.emplace(due, Greeting{node, clock_ + greeting_time});
    }
    if (added.size() != 0) next_sync_ = clock_;
    if (!left_) greet();
    report_changes();
}

void Membership::Protocol::set_advert(Bytes advert) {
    if (advert.size() > max_advert_bytes) {
        throw Error{fmt::format("this node's advert takes {}, but the limit is {}",
                                format_size(advert.size()), format_size(max_advert_bytes)),
                    "give the node fewer or shorter attributes", "too_large"};
    }
    beliefs_.advertise(std::move(advert));
    report_changes();
}

void Membership::Protocol::set_hint(Hint hint) {
    if (hint != hint_) hint_tellings_left_ = times_to_tell(beliefs_.entries().size());
    hint_ = hint;
}

void Membership::Protocol::tick(Millis now) {
    if (left_) return;
    advance_clock(now);
    beliefs_.review_neighbours();
    review_probes();
    review_relays();
    for (const NodeId node : beliefs_.review_suspects(clock_)) send(node, Ping{});
    if (clock_ >= next_probe_) start_probe();
    if (clock_ >= next_retry_) retry_down_peer();
    greet();
    push_news();
    report_changes();
}

void Membership::Protocol::receive(NodeId from, const Message& message, Millis now) {
    if (left_ || from == self_ || find(from) == nullptr) return;
    advance_clock(now);
    hear(from, message);
    std::visit([&](const auto& body) { on(from, body); }, message.body);
    report_changes();
    host_.heard(from, message.hint);
}

void Membership::Protocol::leave() {
    if (std::exchange(left_, true)) return;

    beliefs_.leave();
    for (const NodeId peer : beliefs_.to_tell.deal(beliefs_.to_tell.size(), random_)) send(peer, News{});
    report_changes();
}

void Membership::Protocol::on(NodeId from, const Ping& ping) {
    send(from, Ack{ping.probe, beliefs_.digest()});
}

void Membership::Protocol::on(NodeId from, const Ack& ack) {
    if (probes_.erase(ack.probe) != 0) health_.improve();
    if (const auto relay = relays_.extract(ack.probe)) {
        send(relay.mapped().origin, Ack{relay.mapped().probe, beliefs_.digest()});
    }
    if (ack.digest != beliefs_.digest() && clock_ >= next_sync_) {
        next_sync_ = clock_ + sync_pause + sync_pause_per_node * std::ssize(beliefs_.entries());
        send_sync(from, true);
    }
}

void Membership::Protocol::on(NodeId from, const PingFor& request) {
    if (request.target == self_ || find(request.target) == nullptr || relays_.size() >= max_relays) return;
    relays_.emplace(++last_probe_, Relay{from, request.probe, clock_});
    send(request.target, Ping{last_probe_});
}

void Membership::Protocol::on(NodeId, const Nack& nack) {
    if (const auto probe = probes_.find(nack.probe); probe != probes_.end()) probe->second.nacked = true;
}

void Membership::Protocol::on(NodeId from, const Sync& sync) {
    if (sync.wants_reply) {
        send_sync(from, false);
    } else {
        synced_ = true;
    }
}

void Membership::Protocol::on(NodeId from, const Fetch& fetch) {
    Adverts reply;
    std::size_t size = 0;
    for (std::size_t i = 0; i < std::min(fetch.nodes.size(), 2 * sync_page); ++i) {
        const Beliefs::Entry* const entry = find(fetch.nodes[i]);
        if (entry == nullptr) continue;
        reply.adverts.push_back({fetch.nodes[i], entry->advert_version, entry->peer.advert});
        size += entry->peer.advert.size() + advert_overhead;
        // Leaves room for the largest advert, and as much again for the rest of the message.
        if (size >= max_gossip_bytes - 2 * max_advert_bytes) {
            send(from, std::exchange(reply, {}));
            size = 0;
        }
    }
    if (size != 0) send(from, std::move(reply));
}

void Membership::Protocol::on(NodeId, const Adverts& reply) {
    for (const Advert& advert : reply.adverts) beliefs_.store(advert);
}

void Membership::Protocol::advance_clock(Millis now) {
    const Millis step = now - std::exchange(last_call_, now);
    if (step > longest_step && !probes_.empty()) health_.worsen();
    clock_ += std::clamp(step, 0ms, longest_step);
}

// Rumours name only the version of an advert, so that its bytes reach each node about once.
void Membership::Protocol::hear(NodeId from, const Message& message) {
    const bool is_sync = std::holds_alternative<Sync>(message.body);
    Fetch fetch;
    for (const Rumour& rumour : message.rumours) {
        if (rumour.node == self_) {
            if (beliefs_.hear_of_self(rumour)) health_.worsen();
        } else if (beliefs_.hear(rumour, clock_, is_sync && rumour.node != from)) {
            fetch.nodes.push_back(rumour.node);
        }
    }
    if (!fetch.nodes.empty()) send(from, std::move(fetch));
}

void Membership::Protocol::start_probe() {
    next_probe_ = clock_ + health_.stretch(probe_period);
    for (const NodeId target : beliefs_.to_probe.deal(1, random_)) {
        probes_.emplace(++last_probe_,
                        Probe{target, find(target)->incarnation, clock_ + health_.stretch(direct_timeout),
                              clock_ + health_.stretch(probe_timeout)});
        send(target, Ping{last_probe_});
    }
}

void Membership::Protocol::ask_helpers(std::uint64_t number, Probe& probe) {
    probe.helpers = 0;
    send(probe.target, Ping{number});  // in a pool of two, the only second chance
    for (const NodeId helper : beliefs_.to_tell.deal(helper_count + 1, random_)) {
        if (helper == probe.target || find(helper)->peer.liveness != Liveness::alive) continue;
        send(helper, PingFor{number, probe.target});
        if (++*probe.helpers == helper_count) break;
    }
}

void Membership::Protocol::review_probes() {
    for (auto& [number, probe] : probes_) {
        const Beliefs::Entry* const target = find(probe.target);
        if (target == nullptr || target->incarnation != probe.incarnation) {
            probe.ends_at = clock_;
        } else if (clock_ >= probe.ends_at) {
            // Silence from the helpers too suggests that the fault is here.
            if (probe.helpers > 0U && !probe.nacked) health_.worsen();
            beliefs_.accuse(probe.target, clock_);
        } else if (clock_ >= probe.ask_helpers_at && !probe.helpers) {
            ask_helpers(number, probe);
        }
    }
    std::erase_if(probes_, [&](const auto& each) { return clock_ >= each.second.ends_at; });
}

void Membership::Protocol::review_relays() {
    for (auto& each : relays_) {
        Relay& relay = each.second;
        if (clock_ >= relay.since + nack_after && !std::exchange(relay.nacked, true)) {
            send(relay.origin, Nack{relay.probe});
        }
    }
    std::erase_if(relays_, [&](const auto& each) { return clock_ >= each.second.since + 2 * probe_timeout; });
}

void Membership::Protocol::greet() {
    std::size_t sent = 0;
    while (sent < greetings_per_tick && !greetings_.empty() && greetings_.begin()->first <= clock_) {
        Greeting greeting = greetings_.extract(greetings_.begin()).mapped();
        const Beliefs::Entry& entry = *find(greeting.node);
        if (entry.incarnation != 0 && entry.advert_version >= entry.advert_offered) continue;
        if (clock_ >= greeting.ends_at) {
            if (entry.incarnation == 0) beliefs_.declare_down(greeting.node);
            continue;
        }
        synced_ ? send(greeting.node, Ping{}) : send_sync(greeting.node, true);
        ++sent;
        const Millis due = std::min(clock_ + greeting.pause, greeting.ends_at);
        greeting.pause = std::min(2 * greeting.pause, longest_greeting_pause);
        greetings_.emplace(due, greeting);
    }
}

void Membership::Protocol::push_news() {
    if (!beliefs_.has_news() && hint_tellings_left_ == 0) return;
    for (const NodeId peer : beliefs_.to_tell.deal(fanout, random_)) {
        send(peer, News{});
        hint_tellings_left_ = std::max(hint_tellings_left_ - 1, 0);
    }
}

void Membership::Protocol::retry_down_peer() {
    next_retry_ = clock_ + retry_period;
    for (const NodeId peer : beliefs_.to_retry.deal(1, random_)) send(peer, Ping{});
}

void Membership::Protocol::send_sync(NodeId to, bool wants_reply) {
    Message page = envelope(to, Sync{});
    for (const auto& [node, entry] : beliefs_.entries()) {
        if (node == self_ || entry.incarnation == 0) continue;
        if (page.rumours.size() == sync_page) host_.send(to, std::exchange(page, envelope(to, Sync{})));
        page.rumours.push_back(beliefs_.rumour_of(node));
    }
    page.body = Sync{wants_reply};
    host_.send(to, std::move(page));
}

Message Membership::Protocol::envelope(NodeId to, Message::Body body) const {
    Message message{std::move(body), hint_, {beliefs_.rumour_of(self_)}};
    // Lifeguard's buddy system: whoever is accused hears it first, and so can refute it.
    const Beliefs::Entry& receiver = *find(to);
    if (receiver.incarnation != 0 && receiver.peer.liveness != Liveness::alive) {
        message.rumours.push_back(beliefs_.rumour_of(to));
    }
    return message;
}

void Membership::Protocol::send(NodeId to, Message::Body body) {
    if (find(to) == nullptr) return;  // removed since it asked for a relay
    Message message = envelope(to, std::move(body));
    // News can be told only so often, so none is spent on a peer that may not be there.
    if (find(to)->peer.liveness == Liveness::alive) {
        for (const NodeId node : beliefs_.take_news(news_per_message)) {
            if (node != self_) message.rumours.push_back(beliefs_.rumour_of(node));
        }
    }
    host_.send(to, std::move(message));
}

void Membership::Protocol::report_changes() {
    for (const NodeId node : beliefs_.take_changed()) {
        if (find(node) != nullptr) host_.changed(node);
    }
}

Membership::Membership(NodeId self, std::uint64_t incarnation, Host& host, std::uint64_t seed, Millis now)
    : protocol_(std::make_unique<Protocol>(self, incarnation, host, seed, now)) {}
Membership::~Membership() = default;

void Membership::set_roster(const std::vector<NodeId>& roster, Millis now) {
    protocol_->set_roster(roster, now);
}
void Membership::set_advert(Bytes advert) { protocol_->set_advert(std::move(advert)); }
void Membership::set_hint(Hint hint) { protocol_->set_hint(hint); }
void Membership::tick(Millis now) { protocol_->tick(now); }
void Membership::receive(NodeId from, const Message& message, Millis now) {
    protocol_->receive(from, message, now);
}
void Membership::leave() { protocol_->leave(); }

const Peer* Membership::find(NodeId node) const {
    const Beliefs::Entry* const entry = protocol_->find(node);
    return entry == nullptr ? nullptr : &entry->peer;
}

}  // namespace grid::gossip
