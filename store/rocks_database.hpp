#pragma once

#include <functional>
#include <memory>
#include <string>

#include "store/database.hpp"

namespace grid::store {

// Runs a function on the node's loop. Called from another thread.
using Post = std::function<void(std::function<void()>)>;

// Opens or creates the database in the folder `path`. Throws Error. If a flush fails, a function that
// throws the Error is posted, and no later flush is reported done.
std::unique_ptr<Database> open_rocks_database(const std::string& path, Post post);

}  // namespace grid::store
