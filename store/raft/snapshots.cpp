#include "store/raft/snapshots.hpp"

namespace grid::store::raft {
namespace {

// msgpack's framing.
constexpr std::uint64_t pair_overhead_bytes = 11;

}  // namespace

std::vector<Envelope> SnapshotSender::serve(const std::set<NodeId>& followers, Millis now) {
    std::erase_if(transfers_,
                  [&](const auto& pair) { return !followers.contains(pair.first) || !of_use(pair.second); });
    std::vector<Envelope> chunks;
    for (const NodeId follower : followers) {
        if (!transfers_.contains(follower)) transfers_[follower] = {log_.ballot().term, state_.snapshot()};
        Transfer& transfer = transfers_[follower];
        if (!of_use(transfer) || (transfer.sent_at && now < *transfer.sent_at + options_.chunk_timeout))
            continue;
        transfer.sent_at = now;
        chunks.push_back({follower, read_chunk(transfer)});
    }
    return chunks;
}

void SnapshotSender::on_wanted(NodeId from, const ChunkWanted& wanted) {
    const auto found = transfers_.find(from);
    if (found == transfers_.end()) return;
    Transfer& transfer = found->second;
    if (wanted.term != transfer.term || wanted.index != transfer.snapshot.index) return;
    // A step back is a late reply or a restarted follower. Only the second lasts until the timeout.
    if (wanted.from > transfer.from) transfer.sent_at.reset();
    transfer.from = wanted.from;
}

// The log must go on where the snapshot ends.
bool SnapshotSender::of_use(const Transfer& transfer) const {
    return transfer.term == log_.ballot().term && transfer.snapshot.index >= log_.start().index;
}

Chunk SnapshotSender::read_chunk(const Transfer& transfer) const {
    const Snapshot& snapshot = transfer.snapshot;
    Chunk chunk{.term = transfer.term,
                .last = {log_.term_at(snapshot.index), snapshot.index},
                .config = log_.config_at(snapshot.index),
                .from = transfer.from};
    std::uint64_t bytes = 0;
    const auto take = [&](std::string_view stored_key, std::string_view value) {
        std::string key(stored_key.substr(snapshot.prefix.size()));
        if (bytes >= options_.message_bytes) {
            chunk.next = std::move(key);
            return false;
        }
        bytes += pair_overhead_bytes + key.size() + value.size();
        chunk.pairs.emplace_back(std::move(key), std::string(value));
        return true;
    };
    snapshot.view->scan(snapshot.prefix, snapshot.prefix + transfer.from, take);
    return chunk;
}

std::optional<ChunkWanted> SnapshotReceiver::on_chunk(const Chunk& chunk) {
    discard_if_overtaken(chunk.term);
    if (!wanted_ || chunk.last.index > wanted_->index) {
        state_.discard_staged();
        wanted_ = ChunkWanted{chunk.term, chunk.last.index};
    }
    if (chunk.last.index != wanted_->index || chunk.from != wanted_->from) return wanted_;

    for (const auto& [key, value] : chunk.pairs) state_.stage(key, value);
    if (chunk.next) {
        wanted_->from = *chunk.next;
    } else {
        state_.switch_to_staged(chunk.last.index);
        wanted_.reset();
    }
    return wanted_;
}

void SnapshotReceiver::discard_if_overtaken(Term term) {
    if (!wanted_ || (wanted_->term == term && wanted_->index > state_.applied())) return;
    state_.discard_staged();
    wanted_.reset();
}

}  // namespace grid::store::raft
