#include "tests/sim/losses.hpp"

#include "tests/sim/voter_checks.hpp"

namespace grid::sim {
namespace {

// No check of a file can vouch for it while it is being used.
constexpr Millis idle_after = 3s;

}  // namespace

void Losses::strike() {
    using enum Kind;
    // Entries that a voter has missed, the victim may be one of a bare majority to have.
    if (const Machine* coordinator = pool_.coordinator(); coordinator != nullptr && world_.chance(40))
        pool_.network.cut(coordinator->id(), pool_.any().id(), world_.between(1s, 8s));
    try_to_strike(
        world_.one_of({wipe, wipe, lost_writes, lost_writes, damage, corruption, corruption, name, address}),
        20);
}

void Losses::try_to_strike(Kind kind, int tries) {
    if (ceased_ || tries == 0) return;
    Machine* const coordinator = pool_.coordinator();
    if (coordinator != nullptr && coordinator->node().replica().applied() == pool_.history.applied()) {
        Machine& victim = world_.chance(20) ? *coordinator : pool_.any();
        if (strike(kind, victim, *coordinator)) {
            return world_.after(world_.between(1ms, world_.one_of<Millis>({300ms, 10s})),
                                [&victim] { victim.start(); });
        }
    }
    world_.after(world_.between(1ms, 1s), [this, kind, tries] { try_to_strike(kind, tries - 1); });
}

bool Losses::strike(Kind kind, Machine& victim, Machine& coordinator) {
    if (kind == Kind::name) return victim.rename(), true;
    if (kind != Kind::corruption && !all_know_each_other()) return false;
    if (kind == Kind::address) return victim.change_address(), true;

    if (!pool_.history.pins.can_spare(victim, store::Queue(coordinator.node().replica().state())))
        return false;
    if (kind == Kind::corruption) return corrupt(victim);
    if (!log_can_spare(victim, coordinator)) return false;
    if (kind == Kind::wipe && is_only_contact(victim, coordinator)) return false;
    pool_.history.pins.harmed(victim.id());
    if (world_.chance(30)) {
        coordinator.crash();
        world_.after(world_.between(1s, 10s), [&coordinator] { coordinator.start(); });
    }
    if (kind == Kind::lost_writes) victim.lose_writes();
    if (kind == Kind::damage) victim.damage_database();
    if (kind == Kind::wipe) victim.wipe();
    if (kind == Kind::wipe && world_.chance(20)) victim.change_address();
    return true;
}

bool Losses::corrupt(Machine& victim) {
    std::vector<BlobDisk::File*> idle;
    for (auto& [number, file] : victim.blob_disk().files) {
        const bool in_use = victim.up() && (world_.now() < file.used_at + idle_after ||
                                            victim.stood_still_since(file.used_at));
        if (file.flushed && !in_use) idle.push_back(&file);
    }
    if (idle.empty()) return false;
    world_.fault(victim.name(), "HAS CORRUPT BLOBS");
    pool_.history.pins.harmed(victim.id());
    const std::size_t surely = world_.below(idle.size());
    for (std::size_t i = 0; i < idle.size(); ++i) {
        if (i == surely || world_.chance(70)) victim.blob_disk().corrupt(*idle[i]);
    }
    return true;
}

// The coordinator may be about to make a standby a voter, or to make the voters fewer.
bool Losses::log_can_spare(Machine& victim, Machine& coordinator) {
    const store::Replica& replica = coordinator.node().replica();
    std::set<NodeId> copies = replica.config().voters;
    copies.insert(replica.config().learners.begin(), replica.config().learners.end());
    const auto lost = std::ranges::count_if(copies, [&](NodeId id) {
        Machine* const machine = find_machine(pool_.machines, id);
        return machine == nullptr || machine == &victim || !is_whole(*machine);
    });
    const std::size_t voters = std::min({replica.config().voters.size(), best_voter_count(pool_.living()),
                                         best_voter_count(pool_.members())});
    return !replica.changing() && 2 * static_cast<std::size_t>(lost) < voters;
}

bool Losses::is_whole(Machine& machine) {
    if (machine.lapses() == 0) return true;
    return machine.up() && !machine.node().replica().in_doubt() && !machine.database().flushing() &&
           machine.node().replica().applied() == pool_.history.applied();
}

// A node that has missed every later join trusts no other key, and would need a new invitation.
bool Losses::is_only_contact(const Machine& victim, Machine& coordinator) {
    const auto& members = coordinator.node().view().roster().members;
    return std::ranges::any_of(pool_.machines, [&](const auto& one) {
        const store::Roster* const known = one->roster();
        if (known == nullptr || one.get() == &victim || one.get() == &coordinator) return false;
        return std::ranges::none_of(known->members, [&](const auto& member) {
            return member.first != one->id() && member.first != victim.id() && members.contains(member.first);
        });
    });
}

// Nodes that all change their keys or addresses unseen cannot find each other again.
bool Losses::all_know_each_other() {
    return std::ranges::all_of(pool_.machines, [&](const auto& one) {
        const store::Roster* const roster = one->roster();
        return roster == nullptr || std::ranges::all_of(roster->members, [&](const auto& member) {
                   const Machine* const other = find_machine(pool_.machines, member.first);
                   return other != nullptr && other->address() == member.second.contact.address;
               });
    });
}

}  // namespace grid::sim
