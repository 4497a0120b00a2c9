#include "store/raft/messages.hpp"

#include <algorithm>

namespace grid::store::raft {
namespace {

// Out of any real pool's reach, and far enough from 2^64 that no sum overflows.
constexpr Index max_index = Index{1} << 62;
// Five voters and two standbys need far fewer.
constexpr std::size_t max_members = 1024;
// msgpack's framing and a term; a node's id.
constexpr std::uint64_t entry_overhead_bytes = 32;
constexpr std::uint64_t member_bytes = 9;

bool plausible(Position position, Term sender) {
    return position.term <= sender && position.index <= max_index &&
           (position.term == 0) == (position.index == 0);
}

bool plausible(const Entry& entry) {
    if (const auto* command = std::get_if<Bytes>(&entry.content)) return command->size() <= max_command_bytes;
    const auto* config = std::get_if<Config>(&entry.content);
    return config == nullptr || well_formed(*config);
}

bool plausible(const Append& append) {
    Term least = std::max<Term>(append.previous.term, 1);
    for (const Entry& entry : append.entries) {
        if (entry.term < least || !plausible(entry)) return false;
        least = entry.term;
    }
    return least <= append.term && plausible(append.previous, append.term);
}

bool plausible(const Chunk& chunk) {
    return plausible(chunk.last, chunk.term) && well_formed(chunk.config) &&
           (!chunk.next || *chunk.next > chunk.from);
}

bool plausible(const PreVoteRequest& request) { return plausible(request.last, request.term); }
bool plausible(const VoteRequest& request) { return plausible(request.last, request.term); }
bool plausible(const Accepted& reply) { return reply.flushed <= reply.matched; }
bool plausible(const Rejected& reply) { return reply.hint < reply.previous; }
bool plausible(const PreVote&) { return true; }
bool plausible(const Vote&) { return true; }
bool plausible(const TakeOver&) { return true; }
bool plausible(const ChunkWanted&) { return true; }
bool plausible(const Outdated&) { return true; }

}  // namespace

Term term_of(const Message& message) {
    return std::visit([](const auto& held) { return held.term; }, message);
}

std::uint64_t size_of(const Entry& entry) {
    if (const auto* command = std::get_if<Bytes>(&entry.content))
        return entry_overhead_bytes + command->size();
    const auto* config = std::get_if<Config>(&entry.content);
    const std::size_t members = config ? config->voters.size() + config->learners.size() : 0;
    return entry_overhead_bytes + members * member_bytes;
}

bool well_formed(const Config& config) {
    return !config.voters.empty() && !config.contains(no_node) &&
           config.voters.size() + config.learners.size() <= max_members &&
           std::ranges::none_of(config.learners, [&](NodeId node) { return config.voters.contains(node); });
}

bool well_formed(const Message& message) {
    return term_of(message) > 0 && std::visit([](const auto& held) { return plausible(held); }, message);
}

}  // namespace grid::store::raft
