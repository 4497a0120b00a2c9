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
    switch (world_.below(32)) {
        case 0: return black_out();
        case 1: return switch_off_room(victim.hardware().zone);
        case 2:
        case 3: return break_disk(victim);
        case 4:
        case 5:
        case 6: return fill_disk(victim);
        case 7:
        case 8: victim.leave(); return restart_after(victim, time_to_leave + outage());
        case 9:
        case 10: return victim.pause(outage());
        case 11: return victim.suspend(outage());
        case 12:
        case 13: return jump_clock(victim);
        case 14:
        case 15:
        case 16:
        case 17: return partition();
        case 18:
        case 19:
        case 20:
        case 21: return ambush_delivery(victim);
        case 22:
        case 23:
        case 24:
        case 25: return bring_owner(victim);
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
        pool.remove_the_dead();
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

void Faults::switch_off_room(const std::string& zone) {
    world_.fault("room", "IS SWITCHED OFF", zone);
    const Millis duration = outage();
    for (const auto& machine : pool_.machines) {
        if (machine->hardware().zone != zone) continue;
        machine->cut_power();
        restart_after(*machine, duration);
    }
}

void Faults::black_out() {
    world_.fault("all", "ARE SWITCHED OFF");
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
            world_.fault(one->name(), both_ways ? "IS CUT FROM" : "IS CUT TOWARDS",
                         fmt::format("{} for {}", other->name(), format_duration(duration)));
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
    world_.fault(machine.name(), "HAS A FLAKY DISK");
    const auto fails = [this, until = world_.now() + outage()](const auto&... /*step*/) {
        return world_.now() < until && world_.chance(30);
    };
    machine.folders().interrupts = fails;
    machine.blob_disk().fails = fails;
}

// The node's disk, or the one with its users' folders.
void Faults::fill_disk(Machine& machine) {
    if (world_.chance(25)) {
        world_.fault(machine.name(), "FILLS ITS USERS' DISK");
        machine.folders().full = true;
        return world_.after(outage(), [&machine] { machine.folders().full = false; });
    }
    machine.set_disk(world_.one_of({node::DiskState::low, node::DiskState::stalled}));
    world_.after(outage(), [&machine] {
        machine.set_disk(node::DiskState::sound);
        machine.start();
    });
}

// Who may stay for long enough to evict its jobs.
void Faults::bring_owner(Machine& machine) {
    world_.fault(machine.name(), "MEETS ITS OWNER");
    const Millis stay = outage();
    machine.set_presence({.reason = "in use", .frozen = true});
    if (world_.chance(70)) {
        world_.after(world_.between(0ms, stay - 1ms), [&machine, urgent = world_.chance(30)] {
            machine.set_presence({"in use", true, "its owner stays", urgent});
        });
    }
    world_.after(stay, [&machine] { machine.set_presence({}); });
}

void Faults::jump_clock(Machine& machine) {
    const Millis jump = world_.between(1ms, world_.one_of<Millis>({2s, 1h, 48h}));
    const bool forwards = world_.chance(50);
    world_.fault(machine.name(), forwards ? "SETS ITS CLOCK FORWARD" : "SETS ITS CLOCK BACK",
                 format_duration(jump));
    machine.skip_wall_clock(forwards ? jump : -jump);
}

}  // namespace grid::sim
