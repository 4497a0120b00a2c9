#pragma once

#include "tests/sim/pool.hpp"

namespace grid::sim {

// Things that go wrong for good: a machine loses what it had flushed, or its name or address. None strikes
// unless the pool has promised to survive it, which is judged from what the disks really hold.
class Losses {
public:
    explicit Losses(Pool& pool) : pool_(pool), world_(pool.world) {}

    // Waits some seconds, if need be, for a victim.
    void strike();
    void cease() { ceased_ = true; }

private:
    enum class Kind : std::uint8_t { wipe, lost_writes, damage, corruption, name, address };

    void try_to_strike(Kind kind, int tries);
    bool strike(Kind kind, Machine& victim, Machine& coordinator);
    bool corrupt(Machine& victim);
    bool log_can_spare(Machine& victim, Machine& coordinator);
    bool is_whole(Machine& machine);
    bool is_only_contact(const Machine& victim, Machine& coordinator);
    bool all_know_each_other();

    Pool& pool_;
    World& world_;
    bool ceased_ = false;
};

}  // namespace grid::sim
