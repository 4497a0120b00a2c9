#pragma once

#include <functional>
#include <memory>
#include <string>

#include "store/database.hpp"

namespace grid::store {

// Runs a function on the node's loop. Called from another thread.
using Post = std::function<void(std::function<void()>)>;

// A Database on a real disk, which may fill up or go bad. Each text is empty while all is well.
class DiskDatabase : public Database {
public:
    // What was found to be lost when it was opened. The loss has been noted for the Replica.
    virtual std::string loss() const = 0;
    // Why it has stalled, and the memory that its turns have taken since.
    virtual std::string stall() const = 0;
    virtual std::size_t stalled_bytes() const = 0;
    // What any read or background job has found. Pass it to condemn_database(), and open it again.
    virtual std::string damage() const = 0;

    // Ends the turn and blocks until it is durable, or returns false. Only before the first flush().
    virtual bool flush_now() = 0;
};

// Opens or creates the database in the folder `path`, beside which it keeps `path`.flushed and
// `path`.damaged. It salvages a damaged one, and so one that is gone though it `existed`. On a full disk it
// begins stalled. Throws Error for any other trouble, and then changes nothing.
std::unique_ptr<DiskDatabase> open_rocks_database(const std::string& path, Post post, bool existed = false);

// Makes the next open salvage it. Throws Error.
void condemn_database(const std::string& path, const std::string& damage);

// Reads one key and writes to no file. Nothing if either the key or the database cannot be read.
std::optional<std::string> peek_at_database(const std::string& path, std::string_view key);

}  // namespace grid::store
