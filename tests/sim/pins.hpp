#pragma once

#include "store/queue/queue.hpp"
#include "tests/sim/machine.hpp"

namespace grid::sim {

using Machines = std::vector<std::unique_ptr<Machine>>;

// Null if that key was wiped.
Machine* find_machine(const Machines& machines, NodeId id);

// The files that the pool must not lose: the inputs of unfinished batches, and results until their delivery.
class Pins {
public:
    Pins(World& world, const Machines& machines) : world_(world), machines_(machines) {}

    // The log has just accepted these files. `event` is 0 for inputs.
    void add(store::PinId id, const store::FileSet& files, store::EventNumber event);
    // The log has just changed this batch.
    void update(const store::Queue& queue, store::BatchId batch);
    bool has(store::PinId id) const { return pins_.contains(id); }
    void clear() { pins_.clear(); }

    // Each blob has a sound, flushed copy on some machine.
    void check_copies() const;
    // If all that the machine stores were destroyed, every pin would keep a holder, and so would those that
    // are on their way into the log. `queue` must be up to date.
    bool can_spare(Machine& machine, const store::Queue& queue) const;
    // The fewest holders that any pin has that are up and really have it. 2 if there is no pin.
    std::size_t fewest_copies() const;

    // Some of its files were destroyed, so the log may be wrong about what it holds.
    void harmed(NodeId machine) { harmed_.insert(machine); }
    bool any_harmed() const { return !harmed_.empty(); }
    // What is kept after its delivery is not mended, and gives way on a full disk.
    bool spares_may_be_gone() const {
        return !harmed_.empty() || world_.faults.contains("IS LOW ON DISK") ||
               world_.faults.contains("FILLS ITS DISK");
    }

private:
    struct Pin {
        std::vector<store::Blob> blobs;
        std::vector<NodeId> holders;
        store::EventNumber event = 0;
    };

    std::vector<store::Blob> blobs_of(const store::FileSet& files) const;
    void set_holders(store::PinId id, Pin& pin, const std::vector<NodeId>& holders);
    bool really_holds(NodeId holder, store::PinId id, const std::vector<store::Blob>& blobs) const;
    bool can_spare_undecided(Machine& machine, store::PinId id, const store::Queue& queue) const;

    World& world_;
    const Machines& machines_;
    std::map<store::PinId, Pin> pins_;
    std::set<NodeId> harmed_;
};

}  // namespace grid::sim
