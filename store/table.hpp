#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace grid::store {

// Ordered keys and values. Reads see every earlier write, flushed or not.
class Table {
public:
    // Returns false to stop. It may read the table but not change it.
    using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

    virtual ~Table() = default;
    virtual std::optional<std::string> get(std::string_view key) const = 0;
    virtual void put(std::string_view key, std::string_view value) = 0;
    virtual void erase(std::string_view key) = 0;
    // Visits, in order, the keys that start with `prefix` and are not below `from`.
    virtual void scan(std::string_view prefix, std::string_view from, const Visitor& visit) const = 0;
};

}  // namespace grid::store
