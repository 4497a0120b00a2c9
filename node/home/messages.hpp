#pragma once

#include "store/queue/commands.hpp"

namespace grid::node {

struct Parcel {
    store::Event event;
    std::optional<store::Attempt> attempt;  // if the event starts or ends one
    GRID_FIELDS(event, attempt)

    // What the event hands over to the user, if anything.
    const store::Outcome* outcome() const {
        const bool hands_over = event.ends_attempt() && event.kind != store::EventKind::requeued;
        return hands_over && attempt && !attempt->outcomes.empty() ? &attempt->outcomes.front() : nullptr;
    }
};

// The next events of a batch, from the coordinator to its home. The answer comes when they are on disk.
// Either all of them revive jobs, or none does.
struct Deliver {
    static constexpr std::string_view kind = "deliver";
    store::BatchId batch = 0;
    Hash digest{};
    store::EventNumber after = 0;  // what the log knows to be delivered
    std::vector<Parcel> parcels;
    GRID_FIELDS(batch, digest, after, parcels)
    using Reply = store::Delivered;
};

}  // namespace grid::node
