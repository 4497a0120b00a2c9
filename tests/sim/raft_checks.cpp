#include "tests/sim/raft_checks.hpp"

#include "store/raft/messages.hpp"
#include "store/records.hpp"

namespace grid::sim {
namespace {

constexpr std::size_t longest_acknowledgement = 80;

struct Envelope {
    std::uint32_t format = 0, purpose = 0;
    std::string kind;
    std::uint64_t call = 0;
    Bytes body;
    GRID_FIELDS(format, purpose, kind, call, body)
};

struct RaftNote {
    store::raft::Message message;
    GRID_FIELDS(message)
};

}  // namespace

std::uint64_t unflushed_acknowledgement(std::string_view message, const MemoryDatabase& sender) {
    if (message.size() > longest_acknowledgement || message.find("\xa4raft") != 3) return 0;
    const auto note = decode<RaftNote>(decode<Envelope>(message).body);
    const auto* accepted = std::get_if<store::raft::Accepted>(&note.message);
    if (accepted == nullptr) return 0;
    const std::string entry = 'R' + store::key('e', accepted->flushed);
    return sender.get(entry) && !sender.has_durably(entry) ? accepted->flushed : 0;
}

}  // namespace grid::sim
