#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <string_view>

#include "store/table.hpp"

namespace grid::store {

// A read found the database's files damaged. It is no Error, so that nothing takes it for a refusal and goes
// on.
struct DatabaseDamaged : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A database as it stood at one moment. It must not outlive its database.
class View {
public:
    virtual ~View() = default;
    virtual void scan(std::string_view prefix, std::string_view from, const Table::Visitor& visit) const = 0;
};

// All that one node remembers. A key's first byte says whose it is: 'R', 'S' and 'T' are the Replica's.
//
// Every call comes from the node's loop. The writes between two calls of end_turn() are a *turn*. A crash
// keeps a prefix of the turns, each one whole, and among them all that were flushed. Closing flushes the
// turns that have ended and drops an unfinished one. A read may throw DatabaseDamaged. A database that
// cannot write *stalls*: reads still see every turn, but no flush ends until it is opened again.
class Database : public Table {
public:
    virtual void erase_prefix(std::string_view prefix) = 0;
    // Shows the turns that have ended, whatever is written later.
    virtual std::unique_ptr<View> view() const = 0;

    // Asks that this turn and all before it be made durable. `done` runs later on the loop, in the order
    // of asking, and never after the database is closed.
    virtual void flush(std::function<void()> done) = 0;
    // Writes the turn, and starts one flush for all who asked, as soon as no other is under way.
    virtual void end_turn() = 0;
};

}  // namespace grid::store
