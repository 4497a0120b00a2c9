#pragma once

#include "tests/sim/pool.hpp"

namespace grid::sim {

// Things that go wrong, but destroy nothing that was flushed. Each mends itself within a minute.
class Faults {
public:
    explicit Faults(Pool& pool);

    void strike();
    // Brings down a machine, or the coordinator, just after something of note has happened there.
    void pounce() { ++pounces_; }
    // Calls off what has not struck yet, and runs the world until the rest have mended.
    void cease();

private:
    Millis outage();
    void bring_down(Machine& machine);
    void restart_after(Machine& machine, Millis delay);
    void black_out();
    void switch_off_room(const std::string& zone);
    void partition();
    void ambush_delivery(Machine& machine);
    void break_disk(Machine& machine);
    void fill_disk(Machine& machine);
    void jump_clock(Machine& machine);
    void bring_owner(Machine& machine);

    Pool& pool_;
    World& world_;
    Millis mended_at_{};
    int pounces_ = 0;  // that wait for their moment
};

}  // namespace grid::sim
