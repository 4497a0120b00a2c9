#include "store/replica.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/raft/core.hpp"
#include "store/raft/snapshots.hpp"

namespace grid::store {
namespace {

// For a follower that is catching up, the log may grow to this many times Options::kept. Otherwise it
// could need another snapshot as soon as it has one.
constexpr std::uint64_t log_stretch = 8;

}  // namespace

void note_lost_writes(Database& database) { raft::Log::note_lost_writes(database); }

void note_damage(Database& database) {
    for (const char* prefix : {"R", "S", "T"}) database.erase_prefix(prefix);
    note_lost_writes(database);
}

struct Replica::Parts {
    Parts(NodeId self, Database& storage, Host& owner, std::uint64_t seed, Millis now, const Options& options)
        : database(storage),
          host(owner),
          kept(options.kept),
          log(storage, options.cached),
          state(storage),
          core(self, log, state.applied(), seed, now, options),
          sender(log, state, options),
          receiver(state) {}

    bool leading() const { return leading_term == core.term() && core.established(); }

    void report_lost_lead() {
        if (!leading_term || leading()) return;
        leading_term.reset();
        host.leading_changed(false);
    }

    void report_won_lead() {
        if (leading_term || !core.established()) return;
        leading_term = core.term();
        host.leading_changed(true);
    }

    void apply_through(Index last) {
        GRID_ASSERT(last >= state.applied());
        while (state.applied() < last) {
            const Index index = state.applied() + 1;
            const raft::Entry entry = log.read(index);
            state.set_applied(index);
            if (const auto* command = std::get_if<Bytes>(&entry.content)) host.apply(index, *command);
            if (const auto* config = std::get_if<Config>(&entry.content)) host.apply_config(index, *config);
        }
    }

    void on_chunk(NodeId from, const raft::Chunk& chunk) {
        if (!core.needs(from, chunk)) return;
        if (auto wanted = receiver.on_chunk(chunk)) return core.send(from, std::move(*wanted));
        core.restore(chunk);
        host.restored();
    }

    void compact() {
        log.compact(std::min(state.applied(), core.replicated()), kept);
        log.compact(state.applied(), {log_stretch * kept.entries, log_stretch * kept.bytes});
    }

    Database& database;
    Host& host;
    raft::Amount kept;
    raft::Log log;
    raft::State state;
    raft::Core core;
    raft::SnapshotSender sender;
    raft::SnapshotReceiver receiver;
    std::optional<Term> leading_term;  // as the host was last told
};

Replica::Replica(NodeId self, Database& database, Host& host, std::uint64_t seed, Millis now, Options options)
    : parts_(std::make_shared<Parts>(self, database, host, seed, now, options)) {}

Replica::~Replica() = default;

void Replica::found() { parts_->core.found(); }

void Replica::tick(Millis now) {
    parts_->core.set_time(now);
    parts_->core.tick();
    parts_->report_lost_lead();
    parts_->receiver.discard_if_overtaken(term());
    parts_->compact();
}

void Replica::receive(NodeId from, const raft::Message& message, Millis now) {
    if (!well_formed(message) || in_doubt()) return;
    parts_->core.set_time(now);
    parts_->core.receive(from, message);
    parts_->report_lost_lead();
    if (const auto* chunk = std::get_if<raft::Chunk>(&message)) parts_->on_chunk(from, *chunk);
    if (const auto* wanted = std::get_if<raft::ChunkWanted>(&message))
        parts_->sender.on_wanted(from, *wanted);
}

void Replica::end_turn(Millis now) {
    Parts& parts = *parts_;
    parts.core.set_time(now);
    parts.apply_through(parts.core.commit());
    parts.report_won_lead();

    for (auto& [to, message] : parts.core.take_messages()) parts.host.send(to, std::move(message));
    for (auto& [to, chunk] : parts.sender.serve(parts.core.needing_snapshot(), now)) {
        parts.host.send(to, std::move(chunk));
    }

    if (!parts.log.begin_flush()) return;
    parts.database.flush([weak = std::weak_ptr(parts_)] {
        if (const auto alive = weak.lock()) {
            alive->log.end_flush();
            alive->core.on_flushed();
        }
    });
}

std::optional<Index> Replica::propose(std::string entry) {
    if (entry.size() > raft::max_command_bytes) {
        throw Error{fmt::format("a log entry of {} bytes is over the limit of {}", entry.size(),
                                format_size(raft::max_command_bytes)),
                    "split it into smaller entries"};
    }
    return leading() ? parts_->core.propose(std::move(entry)) : std::nullopt;
}

bool Replica::change(const Config& config) { return leading() && !changing() && parts_->core.change(config); }

void Replica::transfer_to(NodeId voter) { parts_->core.transfer_to(voter); }

bool Replica::leading() const { return parts_->leading(); }

NodeId Replica::leader() const { return parts_->core.leader(); }

Term Replica::term() const { return parts_->core.term(); }

const Config& Replica::config() const { return parts_->log.config(); }

bool Replica::changing() const { return parts_->log.config_index() > applied(); }

bool Replica::caught_up(NodeId node) const { return parts_->core.caught_up(node); }

std::optional<NodeId> Replica::best_successor() const { return parts_->core.best_successor(); }

Index Replica::applied() const { return parts_->state.applied(); }

Table& Replica::state() { return parts_->state; }

raft::Snapshot Replica::snapshot() const { return parts_->state.snapshot(); }

raft::Position Replica::last() const { return parts_->log.last(); }

bool Replica::in_doubt() const { return parts_->log.in_doubt(); }

void Replica::resume(raft::Position floor, NodeId leader) { parts_->log.end_doubt(floor, leader); }

void Replica::forget() {
    parts_->receiver.discard_if_overtaken(0);
    parts_->state.discard_staged();
    parts_->state.switch_to_staged(0);
    parts_->core.start_over({}, {});
    parts_->report_lost_lead();
}

void Replica::seize(bool staged) {
    Parts& parts = *parts_;
    parts.core.step_down();
    parts.report_lost_lead();
    if (!staged) parts.apply_through(last().index);
    const raft::Position start{term() + 1, last().index + 1};
    staged ? parts.state.switch_to_staged(start.index) : parts.state.set_applied(start.index);
    parts.receiver.discard_if_overtaken(0);
    parts.core.start_over(start, {.voters = {parts.core.self()}});
}

void Replica::stage(std::string_view key, std::string_view value) { parts_->state.stage(key, value); }

std::uint64_t Replica::stagings() const { return parts_->state.stagings(); }

void Replica::discard_staged() {
    parts_->receiver.discard_if_overtaken(0);
    parts_->state.discard_staged();
}

}  // namespace grid::store
