#pragma once

#include "node/coordinator/schedule.hpp"

namespace grid::node::scheduling {

// Finds the machines that have room for a shape, during one plan.
class Room {
public:
    explicit Room(State& state) : state_(state), pass_(++state.serial) {}

    // Brings the shape's `roomy` up to date. Where very many have room, it takes a sample unless `all` is
    // set.
    void find(Shape& shape, bool all);
    // From now on it leaves out reserved machines.
    void end_backfill();

private:
    void search(Shape& shape, std::size_t enough) const;
    const job::Resources& most_free();

    State& state_;
    std::uint64_t pass_;
    bool backfills_ = true, searched_in_vain_ = false;
    std::optional<job::Resources> most_free_;
};

}  // namespace grid::node::scheduling
