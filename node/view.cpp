#include "node/view.hpp"

#include "store/records.hpp"

namespace grid::node {
namespace {

constexpr Millis roster_timeout = 1s;

struct Gossip {
    static constexpr std::string_view kind = "gossip";
    gossip::Message message;
    GRID_FIELDS(message)
};

struct Announcement {
    static constexpr std::string_view kind = "announcement";
    gossip::Hint hint;
    GRID_FIELDS(hint)
};

struct GetRoster {
    static constexpr std::string_view kind = "roster";
    GRID_FIELDS()
    using Reply = store::Roster;
};

// Higher at every start, with room below the next for all that one run may refute.
std::uint64_t next_incarnation(store::Database& database) {
    const std::uint64_t starts =
        store::load<std::uint64_t>(database, store::key(LocalKey::starts)).value_or(0) + 1;
    store::save(database, store::key(LocalKey::starts), starts);
    return starts << 32U;
}

std::int64_t number_in(const job::PlainAd& ad, std::string_view name) {
    const auto found = ad.find(name);
    const auto* number = found == ad.end() ? nullptr : found->second.get<std::int64_t>();
    return number != nullptr ? *number : 0;
}

}  // namespace

View::View(NodeId self, Environment& environment, Calls& calls, std::uint64_t seed)
    : self_(self),
      environment_(environment),
      calls_(calls),
      membership_(self, next_incarnation(environment.database()), *this, seed, environment.now()) {
    calls.listen<Gossip>([this](NodeId from, const Gossip& note) {
        membership_.receive(from, note.message, environment_.now());
    });
    calls.listen<Announcement>([this](NodeId from, const Announcement& note) { heard(from, note.hint); });
    calls.serve<GetRoster>([this](NodeId, GetRoster, const Then<store::Roster>& then) { then(roster_); });
}

void View::start() {
    if (auto stored = store::load<store::Roster>(environment_.database(), store::key(LocalKey::roster))) {
        use(std::move(*stored));
    }
}

void View::adopt(store::Roster roster) {
    if (!roster_.pool.empty() && (roster.pool != roster_.pool || roster.version <= roster_.version)) return;
    store::save(environment_.database(), store::key(LocalKey::roster), roster);
    environment_.database().flush([] {});
    use(std::move(roster));
}

void View::use(store::Roster roster) {
    roster_ = std::move(roster);
    std::vector<gossip::Contact> contacts;
    std::vector<NodeId> ids;
    for (const auto& [id, member] : roster_.members) {
        contacts.push_back(member.contact);
        ids.push_back(id);
    }
    hint_.roster_version = roster_.version;
    environment_.set_peers(contacts);
    membership_.set_hint(hint_);
    membership_.set_roster(ids, environment_.now());
}

void View::announce() {
    for (const auto& member : roster_.members) {
        if (member.first != self_) calls_.tell(member.first, Announcement{hint_});
    }
}

void View::learn_coordinator(std::uint64_t term, NodeId coordinator) {
    if (coordinator == no_node || term <= hint_.term) return;
    hint_.term = term;
    hint_.coordinator = coordinator;
    membership_.set_hint(hint_);
    environment_.log(fmt::format("{} coordinates in term {}", roster_.name_of(coordinator), term));
    on_coordinator();
}

gossip::Liveness View::liveness(NodeId node) const {
    if (node == self_) return gossip::Liveness::alive;
    const auto* peer = membership_.find(node);
    return peer != nullptr ? peer->liveness : gossip::Liveness::down;
}

bool View::left(NodeId node) const {
    const auto* peer = membership_.find(node);
    return peer != nullptr && peer->left;
}

std::optional<Advert> View::advert(NodeId node) const {
    const auto* peer = membership_.find(node);
    if (peer == nullptr || peer->advert.empty()) return std::nullopt;
    try {
        return decode<Advert>(peer->advert);
    } catch (const Error& error) {
        return Advert{.problem = "its advert cannot be read: " + error.message};
    }
}

bool View::lacks_majority() const {
    int margin = 0;
    for (const auto& [id, member] : roster_.members) {
        if (member.role == store::Role::voter) margin += liveness(id) == gossip::Liveness::down ? -1 : 1;
    }
    return margin <= 0 && roster_.version > 0;
}

Error View::unavailable() const {
    std::vector<std::string> missing;
    for (const auto& [id, member] : roster_.members) {
        if (member.role == store::Role::voter && !alive(id)) missing.push_back(member.name);
    }
    std::ranges::sort(missing);
    if (missing.empty())
        return {"the pool's coordinator does not answer", "try again in a moment", "unavailable"};
    return {"the pool has no coordinator; these voters do not answer: " + join(missing, ", "),
            "type `grid up` on them, or mend the network: a majority of the voters must reach each other",
            "unavailable"};
}

api::NodeStatus View::status_of(NodeId node) const {
    constexpr std::array roles{"member", "standby", "voter"};
    const store::Member& member = roster_.members.at(node);
    const Advert known = advert(node).value_or(Advert{});
    api::NodeStatus status{.name = member.name,
                           .state = "ready",
                           .role = roles.at(static_cast<std::size_t>(member.role)),
                           .address = member.contact.address,
                           .attributes = job::to_plain(job::to_ad(known.attributes))};
    status.cpus = number_in(status.attributes, "Cpus");
    status.memory_mb = number_in(status.attributes, "Memory");
    if (!alive(node) || known.address.empty()) {
        status.state = liveness(node) == gossip::Liveness::down ? "down" : "suspect";
        status.reason = left(node) ? "stopped" : "does not answer";
    } else if (known.leaving || !known.problem.empty()) {
        status.state = "drained";
        status.reason = known.leaving ? "stopping" : known.problem;
    }
    return status;
}

void View::send(NodeId to, gossip::Message message) { calls_.tell(to, Gossip{std::move(message)}); }

void View::changed(NodeId node) {
    if (const auto known = advert(node)) {
        if (node != self_ && alive(node)) environment_.set_address(node, known->address);
        known->leaving ? void(leaving_.insert(node)) : void(leaving_.erase(node));
    }
    if (liveness(node) == gossip::Liveness::down) {
        environment_.log(fmt::format("{} {}", roster_.name_of(node), left(node) ? "stopped" : "is down"));
        calls_.give_up_on(node);
    }
    on_peer(node);
}

void View::heard(NodeId from, gossip::Hint hint) {
    learn_coordinator(hint.term, hint.coordinator);
    if (hint.roster_version <= std::max(roster_.version, fetching_version_)) return;
    fetching_version_ = hint.roster_version;
    calls_.call(from, GetRoster{}, roster_timeout, [this](Result<store::Roster> roster) {
        fetching_version_ = 0;
        if (roster) adopt(std::move(*roster));
    });
}

}  // namespace grid::node
