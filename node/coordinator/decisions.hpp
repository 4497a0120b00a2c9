#pragma once

#include <deque>

#include "node/coordinator_link.hpp"
#include "store/queue/entry.hpp"
#include "store/replica.hpp"

namespace grid::node {

inline Error stepped_down() { return {"this node is not the coordinator", "", not_coordinator}; }

// Gathers commands into log entries, one entry in flight at a time. So whatever arrives during a commit
// shares the next flush, and every decision is made on a state that holds all the earlier ones.
class Decisions {
public:
    explicit Decisions(store::Replica& replica) : replica_(replica) {}
    ~Decisions();

    // Throws Error if the command is too large or too many wait.
    void request(store::Command command, Then<std::uint64_t> then);
    // For the coordinator's own small commands, of which few wait at a time. Never refused.
    void upkeep(store::Command command, Then<std::uint64_t> then) {
        waiting_.push_back({std::move(command), 0, std::move(then)});
    }
    // `then` gets the index of the next entry, which may be empty, once that is applied.
    void barrier(Then<store::Index> then) { barriers_.push_back(std::move(then)); }
    // If the last entry is applied, proposes the next: first what `urgent` gives, then the requests that fit.
    bool propose(Millis wall, const std::function<std::vector<store::Command>()>& urgent);
    void applied(store::Index index, const store::Applied& applied);

private:
    struct Request {
        store::Command command;
        std::size_t bytes;
        Then<std::uint64_t> then;
    };

    store::Replica& replica_;
    std::deque<Request> waiting_;
    std::size_t waiting_bytes_ = 0;
    std::string built_;  // an entry that the log has not taken yet
    std::optional<store::Index> in_flight_;
    std::vector<Then<std::uint64_t>> answered_by_entry_;  // for its last commands
    std::vector<Then<store::Index>> barriers_, barriers_of_entry_;
};

}  // namespace grid::node
