#include "tests/store/raft/cluster.hpp"

#include "base/codec.hpp"
#include "tests/support/catch.hpp"

namespace grid::store::test {
namespace {

constexpr Millis step_time = 10ms;
constexpr Millis tick_time = 50ms;

// Far cheaper than REQUIRE, which matters at every step.
void insist(bool holds, const char* rule) {
    if (!holds) FAIL("broken: " << rule);
}

// The state machine. It overwrites and erases, so a snapshot that mixes two states shows.
void apply_to(Table& state, Index index, std::string_view entry) {
    state.put("last", std::to_string(index));
    state.put("key" + std::to_string(index % 23), entry);
    state.erase("key" + std::to_string(index * 7 % 23));
}

}  // namespace

Rows rows_of(const Table& table, std::string_view prefix) {
    Rows rows;
    table.scan(prefix, {}, [&](std::string_view key, std::string_view value) {
        rows.emplace(key, value);
        return true;
    });
    return rows;
}

struct Cluster::Node : Host {
    Node(Cluster& owner, NodeId self) : cluster(owner), id(self) {}

    void send(NodeId to, raft::Message message) override {
        if (const auto* append = std::get_if<raft::Append>(&message)) {
            insist(cluster.leaders_.emplace(append->term, id).first->second == id, "one leader per term");
            // A replaced leader's last heartbeat waits for the flush of its new term.
            insist(append->term < replica->term() || append->commit >= replica->applied(),
                   "the commit index never falls");
        }
        cluster.post(id, to, message);
    }
    void apply(Index index, std::string_view entry) override { cluster.record(*this, index, entry); }
    void apply_config(Index index, const Config& config) override { apply(index, encode(config)); }
    void restored() override {
        ++restores;
        cluster.check_state(*this);
    }
    void leading_changed(bool leading) override {
        insist(leading != leading_term.has_value(), "leading_changed alternates");
        leading_term = leading ? std::optional(replica->term()) : std::nullopt;
        if (!leading) return;
        cluster.check_complete(*this);
        busy_until = cluster.now_ + cluster.start_time;
    }

    void end_turn() {
        replica->end_turn(cluster.now_);
        database.end_turn();
        if (database.flushing() && !flush_ends_at) flush_ends_at = cluster.now_ + cluster.flush_time(id);
    }

    Cluster& cluster;
    NodeId id;
    sim::MemoryDatabase database;
    std::optional<Replica> replica;
    std::optional<Millis> flush_ends_at;
    std::optional<Term> leading_term;
    Millis busy_until{};
    bool turn_due = false;
    int restores = 0;
};

Cluster::Cluster(int nodes, int voters, raft::Options options, std::uint64_t seed)
    : random(seed), options_(options) {
    for (int number = 1; number <= nodes; ++number) start(NodeId(number));
    (*this)[a].found();
    Config config{.voters = {a}};
    for (int number = 2; number <= voters; ++number) {
        config.voters.insert(NodeId(number));
        change(config);
    }
    await_leader();
    run_until([&] { return std::ranges::all_of(config.voters, [&](NodeId node) { return current(node); }); });
    run(tick_time);
}

Cluster::~Cluster() = default;

Replica& Cluster::operator[](NodeId node) {
    nodes_.at(node)->turn_due = true;
    return nodes_.at(node)->replica.value();
}

bool Cluster::up(NodeId node) const { return nodes_.contains(node) && nodes_.at(node)->replica; }

int Cluster::restores(NodeId node) const { return nodes_.at(node)->restores; }

std::size_t Cluster::stored_keys(NodeId node, std::string_view prefix) const {
    return rows_of(nodes_.at(node)->database, prefix).size();
}

NodeId Cluster::leader() {
    std::pair<Term, NodeId> best{0, no_node};
    for (const auto& [id, node] : nodes_) {
        if (node->replica && node->replica->leading()) best = std::max(best, {node->replica->term(), id});
    }
    return best.second;
}

bool Cluster::committed(std::string_view entry) const {
    return std::ranges::any_of(history_, [&](const auto& pair) { return pair.second.entry == entry; });
}

bool Cluster::current(NodeId node) {
    if (!up(node) || (*this)[node].applied() < history_.rbegin()->first) return false;
    check_state(*nodes_.at(node));
    return true;
}

void Cluster::start(NodeId node) {
    auto& slot = nodes_[node];
    if (!slot) slot = std::make_unique<Node>(*this, node);
    slot->replica.emplace(node, slot->database, *slot, random(), now_, options_);
    slot->turn_due = true;
    check_state(*slot);
}

void Cluster::damage(NodeId node) {
    crash(node);
    note_damage(nodes_.at(node)->database);
    start(node);
}

void Cluster::crash(NodeId node) {
    Node& victim = *nodes_.at(node);
    victim.replica.reset();
    victim.database.crash(random);
    victim.flush_ends_at.reset();
    victim.leading_term.reset();
}

void Cluster::run(Millis duration) {
    for (const Millis end = now_ + duration; now_ < end;) step();
}

void Cluster::run_until(const std::function<bool()>& done) {
    for (const Millis deadline = now_ + 60s; !done(); step()) insist(now_ < deadline, "progress in a minute");
}

NodeId Cluster::await_leader() {
    run_until([&] { return leader() != no_node; });
    return leader();
}

// An entry that a change of leader loses is proposed again.
void Cluster::commit(int entries) {
    NodeId proposer = no_node;
    Term term = 0;
    std::string last;
    run_until([&] {
        const NodeId node = leader();
        if (node != no_node && (node != proposer || (*this)[node].term() != term)) {
            for (int i = 0; i < entries; ++i) {
                last = "entry " + std::to_string(++proposals_);
                if (!(*this)[node].propose(last)) return false;
            }
            proposer = node;
            term = (*this)[node].term();
        }
        return proposer != no_node && committed(last);
    });
}

void Cluster::change(const Config& config) {
    run_until([&] { return leader() != no_node && (*this)[leader()].change(config); });
    run_until([&] { return history_.rbegin()->second.entry == encode(config); });
}

void Cluster::make_leader(NodeId node) {
    run_until([&] {
        if (leader() != no_node) (*this)[leader()].transfer_to(node);
        return leader() == node;
    });
}

void Cluster::step() {
    now_ += step_time;
    while (!network_.empty() && network_.begin()->first <= now_) {
        Packet packet = std::move(network_.extract(network_.begin()).mapped());
        if (!up(packet.to)) continue;
        if (const Millis free_at = nodes_.at(packet.to)->busy_until; now_ < free_at) {
            network_.emplace(free_at, std::move(packet));
        } else {
            (*this)[packet.to].receive(packet.from, decode<raft::Message>(packet.bytes), now_);
        }
    }
    for (const auto& [id, node] : nodes_) {
        if (!node->replica || now_ < node->busy_until) continue;
        if (node->flush_ends_at && *node->flush_ends_at <= now_) {
            node->flush_ends_at.reset();
            node->database.complete_flush();
            node->turn_due = true;
        }
        if (now_ % tick_time == 0ms) (*this)[id].tick(now_);
        if (std::exchange(node->turn_due, false)) node->end_turn();
    }
}

void Cluster::post(NodeId from, NodeId to, const raft::Message& message) {
    insist(well_formed(message), "only well-formed messages are sent");
    if (side_.contains(from) != side_.contains(to)) return;
    for (const Millis delay : route(from, to, message)) {
        network_.emplace(now_ + delay, Packet{from, to, encode(message)});
    }
}

void Cluster::record(Node& node, Index index, std::string_view entry) {
    const Term term = node.replica->term();
    insist(node.leading_term.value_or(term) == term, "a lost lead is reported before later entries");
    const auto [known, fresh] = history_.try_emplace(index, Applied{std::string(entry), term});
    insist(known->second.entry == entry && (!fresh || std::next(known) == history_.end()), "one history");
    const Index previous = known == history_.begin() ? 0 : std::prev(known)->first;
    Table& state = node.replica->state();
    insist(state.get("last").value_or("0") == std::to_string(previous), "no entry is skipped or repeated");
    apply_to(state, index, entry);
}

void Cluster::check_state(Node& node) const {
    sim::MemoryDatabase expected;
    for (const auto& [index, applied] : history_) {
        if (index <= node.replica->applied()) apply_to(expected, index, applied.entry);
    }
    insist(rows_of(node.replica->state()) == rows_of(expected), "the state is the history's");
}

void Cluster::check_complete(Node& leader) const {
    for (auto later = history_.upper_bound(leader.replica->applied()); later != history_.end(); ++later) {
        insist(later->second.term > leader.replica->term(), "a leader has every acknowledged entry");
    }
}

}  // namespace grid::store::test
