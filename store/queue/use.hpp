#pragma once

// The hourly account of what each person has used.

#include <map>

#include "store/queue/model.hpp"
#include "store/table.hpp"

namespace grid::store {

struct UseRow {
    std::string owner, person;
    Use use;
    GRID_FIELDS(owner, person, use)
};

// How long an attempt that has ended ran: as its worker measured it, or else as the log saw it.
Millis run_time_of(const Attempt& attempt);

// What the attempts that end in one entry have used. They share one write for each person.
class UseCharges {
public:
    void add(const BatchRecord& batch, const Attempt& attempt);
    void write(Table& table, Millis time) const;

private:
    std::map<std::pair<std::string, std::string>, Use> by_person_;
};

// Erases a few of the rows that are older than the pool's history.
void expire_use(Table& table, Millis time);

}  // namespace grid::store
