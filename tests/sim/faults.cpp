#include "tests/sim/faults.hpp"

namespace grid::sim {
namespace {

// Longer than a node takes to hand over.
constexpr Millis time_to_leave = 11s;

}  // namespace

Faults::Faults(Pool& pool) : pool_(pool), world_(pool.world) {
    world_.on_note = [this](std::string_view who) {
        if (pounces_ == 0 || !world_.chance(30)) return;
        --pounces_;
        const auto named = std::ranges::find(pool_.machines, who, &Machine::name);
        Machine* const victim = named != pool_.machines.end() ? named->get() : pool_.coordinator();
        if (victim != nullptr)
            world_.after(world_.between(0ms, 15ms), [this, victim] { bring_down(*victim); });
    };
}

void Faults::strike() {
    Machine* const coordinator = pool_.coordinator();
    Machine& victim = coordinator != nullptr && world_.chance(30) ? *coordinator : pool_.any();
    switch (world_.below(20)) {
        case 0: return black_out();
        case 1:
        case 2: return break_disk(victim);
        case 3:
        case 4: victim.leave(); return restart_after(victim, time_to_leave + outage());
        case 5:
        case 6: return victim.pause(outage());
        case 7:
        case 8:
        case 9: return partition();
        case 10:
        case 11:
        case 12:
        case 13:
        case 14: return ambush_delivery(victim);
        default: return bring_down(victim);
    }
}

void Faults::cease() {
    pounces_ = 0;
    pool_.network.weather = {};
    for (const auto& machine : pool_.machines) machine->folders().interrupts = {};
    world_.run_for(std::max(mended_at_ - world_.now(), 0ms));
    // A node that was paused only now hears that it should leave.
    world_.every(1s, [&pool = pool_] {
        for (const auto& machine : pool.machines) machine->start();
    });
}

// The longest outlasts a lease, and the pool's patience with a voter.
Millis Faults::outage() {
    const Millis duration = world_.between(1ms, world_.one_of<Millis>({300ms, 2s, 2s, 10s, 45s}));
    mended_at_ = std::max(mended_at_, world_.now() + duration);
    return duration;
}

void Faults::bring_down(Machine& machine) {
    world_.chance(50) ? machine.crash() : machine.cut_power();
    restart_after(machine, outage());
}

void Faults::restart_after(Machine& machine, Millis delay) {
    world_.after(delay, [&machine] { machine.start(); });
}

void Faults::black_out() {
    for (const auto& machine : pool_.machines) {
        machine->cut_power();
        restart_after(*machine, world_.between(1ms, 3s));
    }
}

// In two sides, or with only some of the links between them cut; both ways, or one.
void Faults::partition() {
    const Millis duration = outage();
    const bool both_ways = world_.chance(60), every_link = world_.chance(70);
    std::array<std::vector<Machine*>, 2> sides;
    for (const auto& machine : pool_.machines) sides.at(world_.below(2)).push_back(machine.get());
    for (const Machine* one : sides[0]) {
        for (const Machine* other : sides[1]) {
            if (!every_link && world_.chance(50)) continue;
            world_.note(one->name(), fmt::format("IS CUT {} {} for {}", both_ways ? "FROM" : "TOWARDS",
                                                 other->name(), format_duration(duration)));
            pool_.network.cut(one->id(), other->id(), duration);
            if (both_ways) pool_.network.cut(other->id(), one->id(), duration);
        }
    }
}

// Between two steps of a delivery, where chance alone would never strike.
void Faults::ambush_delivery(Machine& machine) {
    machine.folders().interrupts = [this, &machine, left = 1 + world_.below(3)](const node::Step&) mutable {
        if (left == 0 || !world_.chance(15)) return false;
        --left;
        machine.pause(1ms);
        world_.after(0ms, [this, &machine] { bring_down(machine); });
        return true;
    };
}

void Faults::break_disk(Machine& machine) {
    const auto fails = [this, until = world_.now() + outage()](const auto&... /*step*/) {
        return world_.now() < until && world_.chance(30);
    };
    machine.folders().interrupts = fails;
    machine.blob_disk().fails = fails;
}

}  // namespace grid::sim
