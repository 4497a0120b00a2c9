#pragma once

#include <string_view>

#include "node/launcher/visit.hpp"

namespace grid::node {

// The node's end of a visit to a job on this machine. No call blocks. Destroying it hangs up.
class Passage {
public:
    struct State {
        std::optional<launcher::Welcome> welcome;
        std::optional<launcher::Farewell> farewell;
        bool deserted = false;  // nobody is at the other end of the door any more
    };

    virtual ~Passage() = default;
    virtual const State& state() = 0;

    // These need a welcome without an error.
    // How much was taken; or nothing, once nobody reads.
    virtual std::optional<std::size_t> write(std::string_view bytes) = 0;
    virtual void end_input() = 0;
    virtual void resize(std::uint16_t rows, std::uint16_t columns) = 0;
    // What is there now, up to `count` bytes; or nothing, at the end.
    virtual std::optional<std::string> read(bool errors, std::size_t count) = 0;
};

}  // namespace grid::node
