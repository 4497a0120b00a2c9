#pragma once

// A node restarts by itself after an upgrade or trouble with its disk, and a command that is under way
// goes on afterwards.

#include "node/api/client.hpp"

namespace grid::cli {

// One request's wait for its node to come back.
class Absence {
public:
    // The node has answered this process, on any thread.
    static void node_seen();
    // Pauses before another try. False if the node was never there, hangs, or has been away for too long.
    bool bear(const api::NodeLost& lost, Millis deadline);

private:
    Millis patience_ends_{};
    int losses_ = 0;
};

// Calls `ask`, which must bear repeating, until it does not throw NodeLost or waiting is of no use.
template <class Ask>
auto through_restart(const Ask& ask, Millis deadline = Millis::max()) {
    for (Absence absence;;) {
        try {
            auto reply = ask();
            Absence::node_seen();
            return reply;
        } catch (const api::NodeLost& lost) {
            if (!absence.bear(lost, deadline)) throw;
        } catch (const Error&) {
            Absence::node_seen();
            throw;
        }
    }
}

template <class Request>
typename Request::Reply call_through_restart(api::Client& client, const Request& request) {
    return through_restart([&] { return client.call(request); });
}

}  // namespace grid::cli
