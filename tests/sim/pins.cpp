#include "tests/sim/pins.hpp"

namespace grid::sim {
namespace {

using node::LocalKey;

std::string describe(store::PinId id) {
    return id.number == 0 ? fmt::format("the inputs of batch {}", id.job.batch)
                          : "the result of " + Program::label(id);
}

}  // namespace

Machine* find_machine(const Machines& machines, NodeId id) {
    const auto found = std::ranges::find(machines, id, &Machine::id);
    return found == machines.end() ? nullptr : found->get();
}

void Pins::add(store::PinId id, const store::FileSet& files, store::EventNumber event) {
    world_.require(files.has_blobs() != files.holders.empty(), "no machine holds {}", describe(id));
    if (!files.has_blobs()) return;
    set_holders(id, pins_[id] = {.blobs = blobs_of(files), .event = event}, files.holders);
    check_copies();
}

std::vector<store::Blob> Pins::blobs_of(const store::FileSet& files) const {
    if (!files.listing) return files.manifest.blobs();
    std::vector<store::Blob> blobs;
    for (const auto& machine : machines_) {
        if (const auto* copy = machine->blob_disk().flushed_copy(*files.listing);
            copy != nullptr && blobs.empty())
            blobs = decode<store::Manifest>(copy->data).blobs();
    }
    blobs.push_back(*files.listing);
    return blobs;
}

void Pins::update(const store::Queue& queue, store::BatchId batch) {
    auto at = pins_.lower_bound(store::submission_pin(batch));
    if (at == pins_.end() || at->first.job.batch != batch) return;
    const auto record = queue.batch(batch);
    world_.require(record.has_value(), "batch {} was forgotten with files that nobody has had", batch);
    while (record && at != pins_.end() && at->first.job.batch == batch) {
        auto& [id, pin] = *at;
        const bool needed = id.number == 0 ? !record->finished() : record->delivered < pin.event;
        if (needed) set_holders(id, pin, queue.pinned(id).holders);
        at = needed ? std::next(at) : pins_.erase(at);
    }
}

void Pins::set_holders(store::PinId id, Pin& pin, const std::vector<NodeId>& holders) {
    for (const NodeId holder : holders) {
        if (std::ranges::count(pin.holders, holder) > 0 || harmed_.contains(holder)) continue;
        world_.require(really_holds(holder, id, pin.blobs), "{} counts as a holder of {} before its flush",
                       find_machine(machines_, holder)->name(), describe(id));
    }
    pin.holders = holders;
}

bool Pins::really_holds(NodeId holder, store::PinId id, const std::vector<store::Blob>& blobs) const {
    Machine* const machine = find_machine(machines_, holder);
    return machine != nullptr &&
           machine->database().has_durably(
               store::key(LocalKey::hold, id.job.batch, id.job.proc, id.number)) &&
           std::ranges::all_of(blobs, [&](const store::Blob& blob) {
               return machine->blob_disk().flushed_copy(blob) != nullptr &&
                      machine->database().has_durably(store::key(LocalKey::blob, blob.id()));
           });
}

void Pins::check_copies() const {
    for (const auto& [id, pin] : pins_) {
        for (const store::Blob& blob : pin.blobs) {
            const auto has_it = [&](const auto& each) {
                return each->blob_disk().flushed_copy(blob) != nullptr;
            };
            if (std::ranges::none_of(machines_, has_it))
                world_.require(false, "no machine has a sound, flushed copy of {}", describe(id));
        }
    }
}

bool Pins::can_spare(Machine& machine, const store::Queue& queue) const {
    for (const auto& entry : pins_) {
        const auto stands_in = [&](NodeId holder) {
            return holder != machine.id() && really_holds(holder, entry.first, entry.second.blobs);
        };
        if (std::ranges::none_of(entry.second.holders, stands_in)) return false;
    }
    return std::ranges::all_of(
        store::keys_of(machine.database(), store::key(LocalKey::hold)), [&](const std::string& key) {
            const store::JobId job{store::key_number(key, 0),
                                   static_cast<store::Proc>(store::key_number(key, 1))};
            return can_spare_undecided(machine, {job, static_cast<std::uint32_t>(store::key_number(key, 2))},
                                       queue);
        });
}

// Until the log has a pin, only the machine that made it is sure to be among its holders.
bool Pins::can_spare_undecided(Machine& machine, store::PinId id, const store::Queue& queue) const {
    if (id.number == 0) return queue.batch(id.job.batch).has_value();
    const auto attempt = queue.attempt(id);
    if (!attempt || !attempt->active()) return true;
    const NodeId worker = attempt->placements.front().node;
    return worker != machine.id() && !harmed_.contains(worker) && really_holds(worker, id, {});
}

std::size_t Pins::fewest_copies() const {
    std::ptrdiff_t fewest = 2;
    for (const auto& entry : pins_) {
        fewest = std::min(fewest, std::ranges::count_if(entry.second.holders, [&](NodeId holder) {
                              return really_holds(holder, entry.first, entry.second.blobs) &&
                                     find_machine(machines_, holder)->up();
                          }));
    }
    return fewest;
}

}  // namespace grid::sim
