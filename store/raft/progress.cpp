#include "store/raft/progress.hpp"

#include <algorithm>

namespace grid::store::raft {

bool Progress::append_due(Index commit, Millis now) const {
    return now >= heartbeat_at_ || (mode_ == Mode::streaming && commit > commit_sent_);
}

void Progress::on_sent(Amount amount, Index commit, Millis next_heartbeat) {
    commit_sent_ = commit;
    heartbeat_at_ = next_heartbeat;
    if (amount.entries == 0) return;
    next_ += amount.entries;
    batches_.push_back({next_ - 1, amount});
    in_flight_.entries += amount.entries;
    in_flight_.bytes += amount.bytes;
}

void Progress::on_accepted(const Accepted& reply, Index leader_last, Millis now) {
    flushed_ = std::max(flushed_, reply.flushed);
    for (; !batches_.empty() && batches_.front().last <= flushed_; batches_.pop_front()) {
        in_flight_.entries -= batches_.front().amount.entries;
        in_flight_.bytes -= batches_.front().amount.bytes;
    }
    if (reply.matched + 1 >= next_) {
        mode_ = Mode::streaming;
        next_ = reply.matched + 1;
    }
    if (flushed_ >= round_goal_) {
        level_at_ = flushed_ == leader_last ? now : round_began_;
        round_goal_ = leader_last;
        round_began_ = now;
    }
}

void Progress::on_rejected(const Rejected& reply, Index log_start) {
    if (reply.previous < flushed_) return;  // overtaken by a later reply
    // Either this reply is old too, or the follower's disk lost data. Asking again settles it.
    if (reply.previous == flushed_) flushed_ = 0;

    if (reply.previous <= log_start) {
        if (mode_ != Mode::snapshot) probe(Mode::snapshot, log_start + 1);
    } else if (mode_ == Mode::streaming || reply.previous + 1 == next_) {
        probe(Mode::probing, std::max({reply.hint, flushed_, log_start}) + 1);
    }
}

void Progress::on_compacted(Index log_start) {
    if (next_ > log_start) return;
    if (mode_ == Mode::streaming) probe(Mode::probing, next_);
    next_ = log_start + 1;
}

void Progress::probe(Mode mode, Index next) {
    mode_ = mode;
    next_ = next;
    batches_.clear();
    in_flight_ = {};
    heartbeat_at_ = {};
}

}  // namespace grid::store::raft
