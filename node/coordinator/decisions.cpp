#include "node/coordinator/decisions.hpp"

#include "node/coordinator/requests.hpp"

namespace grid::node {
namespace {

constexpr std::size_t max_waiting_bytes = 64 * mib;
constexpr std::size_t max_waiting_requests = 50'000;

}  // namespace

Decisions::~Decisions() {
    for (const auto& then : answered_by_entry_) then(stepped_down());
    for (const Request& request : waiting_) request.then(stepped_down());
    for (const auto* barriers : {&barriers_, &barriers_of_entry_}) {
        for (const auto& then : *barriers) then(stepped_down());
    }
}

void Decisions::request(store::Command command, Then<std::uint64_t> then) {
    const std::size_t bytes = encode(command).size();
    if (bytes > max_proposal_bytes) {
        throw Error{fmt::format("the request takes {}, and the limit is {}", format_size(bytes),
                                format_size(max_proposal_bytes)),
                    "name whole batches instead of their jobs, or ask in parts", "too_large"};
    }
    if (waiting_bytes_ + bytes > max_waiting_bytes || waiting_.size() >= max_waiting_requests) {
        throw Error{"the coordinator has too many requests waiting", "try again in a moment", "busy"};
    }
    waiting_bytes_ += bytes;
    waiting_.push_back({std::move(command), bytes, std::move(then)});
}

bool Decisions::propose(Millis wall, const std::function<std::vector<store::Command>()>& urgent) {
    if (in_flight_) return false;
    if (built_.empty()) {
        store::Entry entry{wall, urgent()};
        for (std::size_t room = max_proposal_bytes; !waiting_.empty() && waiting_.front().bytes <= room;
             waiting_.pop_front()) {
            Request& request = waiting_.front();
            room -= request.bytes;
            waiting_bytes_ -= request.bytes;
            entry.commands.push_back(std::move(request.command));
            answered_by_entry_.push_back(std::move(request.then));
        }
        if (entry.commands.empty() && barriers_.empty()) return false;
        barriers_of_entry_.swap(barriers_);
        built_ = encode(entry);
    }
    in_flight_ = replica_.propose(built_);
    if (in_flight_) built_.clear();
    return in_flight_.has_value();
}

void Decisions::applied(store::Index index, const store::Applied& applied) {
    GRID_ASSERT(index == in_flight_);
    in_flight_.reset();
    const auto thens = std::exchange(answered_by_entry_, {});
    const std::size_t first = applied.answers.size() - thens.size();
    for (std::size_t i = 0; i < thens.size(); ++i) thens[i](applied.answers[first + i]);
    for (const auto& then : std::exchange(barriers_of_entry_, {})) then(index);
}

}  // namespace grid::node
