#include "node/recovery/recovery.hpp"

#include "node/coordinator/requests.hpp"
#include "node/recovery/report.hpp"
#include "store/pool/counter.hpp"
#include "store/queue/epoch.hpp"

namespace grid::node {
namespace {

// Seizing a large log takes some seconds, and its first answer comes from an epoch that the asker may not
// have heard of.
constexpr Millis order_timeout = 2s;
constexpr int order_tries = 20;
constexpr unsigned seat_shift = 56;

// Two recoveries on either side of a partition have different sources. Each source's seat gives its epoch
// batch numbers of its own, and the higher seat prevails, so the other's batches keep their numbers.
std::uint64_t seat_of(NodeId source, const store::Roster& roster) {
    constexpr std::ptrdiff_t last_seat = 8;
    const auto found = roster.members.find(source);
    const std::pair own{found == roster.members.end() ? store::Role::member : found->second.role, source};
    return std::min(last_seat, std::ranges::count_if(roster.members, [&](const auto& other) {
                        return std::pair{other.second.role, other.first} > own;
                    }));
}

}  // namespace

struct Recovery::Seize {
    static constexpr std::string_view kind = "seize";
    store::Epoch epoch;
    store::Roster roster;  // the newest of the last epoch
    store::BatchId last_batch = 0;
    GRID_FIELDS(epoch, roster, last_batch)
    using Reply = Begun;
};

Recovery::Recovery(Context& context, store::Replica& replica, Copies& copies, Ledger& ledger)
    : context_(context), replica_(replica), copies_(copies), ledger_(ledger) {
    context.calls.serve<Seize>(
        [this](NodeId, const Seize& request, const Then<Begun>& then) { seize(request, then); });
}

void Recovery::recover(const api::Recover& wish, const Then<api::Recover::Reply>& then) {
    context_.coordinator.ask(GetStatus{}, [this, wish, then](Result<api::Status::Reply> status) {
        if (status && !context_.view.lacks_majority()) {
            return then(Error{fmt::format("the pool needs no recovery: it has a majority, and {} coordinates",
                                          status->coordinator.value_or("")),
                              "`grid remove` the machines that are gone for good"});
        }
        copies_.survey([this, wish, then](std::vector<Copy> copies) {
            or_fail(then, [&](Done) { plan(wish, std::move(copies), then); })(Result<Done>(Done{}));
        });
    });
}

store::Epoch Recovery::epoch_after(const store::Roster& roster) const {
    const std::uint32_t last = std::max(roster.epoch.number, context_.view.roster().epoch.number);
    if (last >= store::last_epoch) throw Error{"the pool has been recovered too often", "found a new one"};
    return {last + 1, context_.random() >> (64 - seat_shift)};
}

void Recovery::plan(const api::Recover& wish, std::vector<Copy> copies,
                    const Then<api::Recover::Reply>& then) {
    if (copies.empty()) throw Error{"no node said what it has of the log", "try again in a moment", "busy"};
    Seize request{.roster = context_.view.roster()};
    for (const auto& [id, member] : request.roster.members) {
        const Advert* advert = context_.view.advert(id);
        if (context_.view.alive(id) && advert != nullptr && advert->format < 2) {
            throw Error{fmt::format("{} runs grid {}, which cannot say what it has of the log", member.name,
                                    advert->version),
                        "upgrade it first"};
        }
    }
    for (const Copy& copy : copies) {
        if (copy.leader != no_node) {
            throw Error{fmt::format("the pool needs no recovery: {} hears {}, which coordinates",
                                    request.roster.name_of(copy.node), request.roster.name_of(copy.leader)),
                        "mend the network between this machine and that one"};
        }
        if (copy.roster.newer_than(request.roster)) request.roster = copy.roster;
        request.last_batch = std::max(request.last_batch, copy.last_batch);
    }
    const NodeId source = copies.front().node;
    api::Recover::Reply reply{request.roster.name_of(source),
                              recovery_report(request.roster, copies, context_.environment.wall())};
    if (!wish.confirm) return then(std::move(reply));
    if (!wish.source.empty() && wish.source != reply.source) {
        throw Error{fmt::format("the best copy that answers is now {}'s, not {}'s; nothing was changed",
                                reply.source, printable(wish.source.substr(0, 80))),
                    "see `grid status`, and recover again"};
    }
    const std::uint64_t seat = seat_of(source, request.roster);
    request.epoch = epoch_after(request.roster);
    request.epoch.id |= seat << seat_shift;
    request.last_batch += seat * store::batch_leap;
    order(source, request, order_tries, or_fail(then, [reply, then](Begun begun) mutable {
              reply.epoch = begun.epoch;
              reply.next_cluster = begun.next_batch;
              then(std::move(reply));
          }));
}

void Recovery::order(NodeId source, const Seize& request, int tries, const Then<Begun>& then) {
    context_.calls.call(source, request, order_timeout, [=, this](Result<Begun> begun) {
        if (begun || begun.error().code != unreachable) return then(std::move(begun));
        if (tries > 1) return order(source, request, tries - 1, then);
        then(Error{context_.view.roster().name_of(source) + " stopped answering during the recovery",
                   "see `grid status`; if there is still no coordinator, recover again", "unavailable"});
    });
}

void Recovery::check_disk() const {
    if (context_.storage.state() != DiskState::stalled) return;
    throw Error{fmt::format("{} cannot begin an epoch: {}", context_.view.roster().name_of(context_.self),
                            context_.storage.reason()),
                "free some space there", "system"};
}

void Recovery::seize(const Seize& request, const Then<Begun>& then) {
    const store::Roster& known = context_.view.roster();
    if (known.epoch == request.epoch && copies_.current()) {
        const Begun begun{known.epoch.number, counted(replica_.state(), store::Counter::epoch_batch) + 1};
        return context_.storage.flush(or_fail(then, [then, begun](Done) { then(begun); }));
    }
    if (known.epoch.number >= request.epoch.number)
        throw Error{"the pool has been recovered meanwhile", "see `grid status`"};
    check_disk();
    replica_.seize(false);  // which may bring the view a newer roster
    const bool theirs = request.roster.newer_than(known) && request.roster.members.contains(context_.self);
    begin(theirs ? request.roster : known, request.epoch, request.last_batch, then);
}

void Recovery::begin(store::Roster roster, store::Epoch epoch, store::BatchId last_known,
                     const Then<Begun>& then) {
    for (auto& [id, member] : roster.members)
        member.role = id == context_.self ? store::Role::voter : store::Role::member;
    roster.version = replica_.applied();
    // Members that are down may be lost for good, and must not keep the format from rising.
    const bool upgrading = std::ranges::any_of(roster.members, [&view = context_.view](const auto& member) {
        const Advert* advert = view.advert(member.first);
        return view.alive(member.first) && advert != nullptr && advert->format < store::format_level;
    });
    roster.format = upgrading ? std::max(roster.format, 2U) : store::format_level;
    roster.epoch = epoch;
    roster.vacant_votes = 0;
    const Begun begun{epoch.number,
                      store::begin_epoch(replica_.state(), roster, last_known, context_.environment.wall())};
    // Peers give up their logs for this one, so none may hear of it while a crash could still undo it.
    context_.calls.mute(true);
    copies_.begun(epoch);
    context_.view.replace(std::move(roster));
    context_.storage.flush(or_fail(then, [this, then, begun](Done) {
        context_.calls.mute(false);
        context_.view.announce_epoch();
        then(begun);
    }));
}

void Recovery::check_restorable(const store::Roster& saved) const {
    const View& view = context_.view;
    const store::Roster& roster = view.roster();
    check_disk();
    if (roster.pool != saved.pool) {
        if (roster.members.size() == 1 && store::Queue(replica_.state()).last_batch_number() == 0) return;
        throw Error{"this node belongs to another pool than the backup's, and that has other nodes or jobs",
                    "restore on a machine with no node, or set GRID_DIR to a new folder"};
    }
    const auto absent = [&](const auto& member) {
        return member.first == context_.self || view.liveness(member.first) == gossip::Liveness::down;
    };
    if (view.lacks_majority() || std::ranges::all_of(roster.members, absent)) return;
    const auto undecided = [&](const auto& member) {
        return view.liveness(member.first) == gossip::Liveness::suspect;
    };
    throw Error{"the pool has a majority of its voters, so a restore would only undo what it has done since",
                "to go back all the same, stop the other nodes first",
                std::ranges::any_of(roster.members, undecided) ? "busy" : "invalid"};
}

void Recovery::restore(const store::Roster& saved, const std::function<void(store::Table&)>& amend,
                       const Then<Begun>& then) {
    check_restorable(saved);
    const store::Roster& known = context_.view.roster();
    const store::Epoch epoch = epoch_after(saved);
    const store::Member self = known.members.at(context_.self);
    const bool survivor = known.pool == saved.pool;
    // A survivor knows who has joined and who was shut out since.
    store::Roster roster = survivor && known.newer_than(saved) ? known : saved;
    const NodeId namesake = saved.named(self.name);
    if (const NodeId taken = roster.named(self.name); taken != no_node && taken != context_.self)
        roster.drop(taken);
    roster.members[context_.self] = self;
    const store::BatchId last_known = survivor ? store::Queue(replica_.state()).last_batch_number() : 0;

    replica_.seize(true);
    amend(replica_.state());
    if (namesake != no_node && namesake != context_.self) take_over_batches(namesake);
    begin(std::move(roster), epoch, last_known, then);
}

void Recovery::take_over_batches(NodeId former) {
    store::Table& state = replica_.state();
    for (const std::string& key : store::keys_of(state, store::key(store::StateKey::batch))) {
        auto batch = *store::load<store::BatchRecord>(state, key);
        if (batch.home != former || (batch.settled() && batch.retry_until == 0ms)) continue;
        batch.home = context_.self;
        batch.seal = ledger_.reseal(store::key_number(key, 0), batch);
        store::save(state, key, batch);
    }
    ledger_.note_loss();
}

}  // namespace grid::node
