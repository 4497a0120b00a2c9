#include "node/coordinator/room.hpp"

namespace grid::node::scheduling {
namespace {

// Enough for a good choice.
constexpr std::size_t sample_size = 64;

}  // namespace

// Room only shrinks during a plan, so a shape need look at its machines just once.
void Room::find(Shape& shape, bool all) {
    all = all || shape.fits.size() <= many_machines;
    if (std::exchange(shape.roomy_in, pass_) == pass_ &&
        (shape.sample_uses == 0 || (!all && --shape.sample_uses > 0))) {
        std::erase_if(shape.roomy, [&](const Fit* fit) { return !shape.has_room(*fit); });
        return;
    }
    shape.roomy.clear();
    shape.sample_uses = 0;
    if (state_.vacant.empty() || (searched_in_vain_ && !shape.least.fits_in(most_free()))) return;
    search(shape, all ? SIZE_MAX : sample_size);
    if (!all && shape.roomy.size() == sample_size) shape.sample_uses = sample_size / 2;
    if (shape.roomy.empty()) searched_in_vain_ = true;
}

void Room::end_backfill() {
    backfills_ = false;
    pass_ = ++state_.serial;
}

void Room::search(Shape& shape, std::size_t enough) const {
    const auto consider = [&](const Fit* fit) {
        if (fit != nullptr && shape.has_room(*fit) && (backfills_ || !fit->slot->reservation))
            shape.roomy.push_back(fit);
    };
    const std::size_t fits = shape.fits.size();
    if (fits > many_machines && state_.vacant.size() < fits / 4) {
        for (auto slot = state_.vacant.begin(); slot != state_.vacant.end() && shape.roomy.size() < enough;
             ++slot)
            consider(shape.fit_on(*slot->second));
        return;
    }
    // Each sample begins where the last one ended.
    if (fits <= many_machines) shape.next_sampled = 0;
    for (std::size_t step = 0; step < fits && shape.roomy.size() < enough; ++step)
        consider(&shape.fits[shape.next_sampled++ % fits]);
}

// The most of each resource that any machine with a free core had free, when it was first asked.
const job::Resources& Room::most_free() {
    if (most_free_) return *most_free_;
    job::Resources& most = most_free_.emplace();
    for (const auto& [node, slot] : state_.vacant) {
        const job::Resources free = slot->machine->total - slot->used;
        most = {std::max(most.cpus, free.cpus), std::max(most.memory_mb, free.memory_mb),
                std::max(most.disk_kb, free.disk_kb), std::max(most.gpus, free.gpus)};
    }
    return most;
}

}  // namespace grid::node::scheduling
