// What every role does, and the follower's side of replication.

#include "store/raft/core.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace grid::store::raft {
namespace {

// A century of elections, one a second. Believing a greater leap could use up the terms.
constexpr Term max_term_leap = Term{1} << 32;
// Messages wait here for a flush of the ballot. Any of them may be lost.
constexpr std::size_t max_outbox = 4096;

}  // namespace

Core::Core(NodeId self, Log& log, Index commit, std::uint64_t seed, Millis now, const Options& options)
    : self_(self), log_(log), options_(options), random_(seed), commit_(commit), clock_reading_(now) {
    GRID_ASSERT(commit >= log.start().index && commit <= log.last().index);
    restart_election_timer();
    if (is_majority({self_})) canvass();
}

void Core::found() {
    if (term() != 0) {
        throw Error{"this node cannot found a pool: it already has the log of one",
                    "start it as it is, or give it an empty folder"};
    }
    log_.set_ballot({1, self_});
    log_.append({term(), Config{.voters = {self_}}});
    canvass();
}

void Core::start_over(Position start, const Config& config) {
    log_.start_over(start, config);
    commit_ = start.index;
    outbox_.clear();
    step_down();
    canvass();
}

// When this process was stalled, its peers were not silent: their messages are still in the queue.
void Core::set_time(Millis now) {
    now_ += std::clamp(now - clock_reading_, 0ms, 2 * options_.heartbeat);
    clock_reading_ = now;
}

void Core::tick() {
    if (auto* leader = std::get_if<Leader>(&role_)) {
        tick(*leader);
    } else if (!log_.ballot_flushed()) {
        restart_election_timer();  // nobody has heard this node's vote or request yet
    } else if (now_ >= election_at_) {
        canvass();
    }
}

void Core::receive(NodeId from, const Message& message) {
    if (disruptive(from, message)) return;
    const Term theirs = term_of(message);
    if (theirs < term()) return answer_stale(from, message);
    if (theirs > term()) {
        // A last heartbeat shows the voters that this leader was only slow.
        if (const auto* leader = std::get_if<Leader>(&role_); leader && !leader->transfer)
            ask_voters(Append{term(), log_.last(), {}, commit_});
        log_.set_ballot({theirs, no_node});
        step_down();
    }
    std::visit([&](const auto& held) { on(from, held); }, message);
}

void Core::on_flushed() {
    if (auto* leader = std::get_if<Leader>(&role_)) {
        advance_commit(*leader);
    } else if (auto* follower = std::get_if<Follower>(&role_)) {
        follower->reply_due = follower->leader != no_node;
    }
}

void Core::send(NodeId to, Message message) {
    if (outbox_.size() < max_outbox) outbox_.push_back({to, std::move(message)});
}

std::vector<Envelope> Core::take_messages() {
    // Every message speaks for a term, which a crash must not take back. Entries need not wait (10.2.1).
    if (!log_.ballot_flushed()) return {};
    if (auto* leader = std::get_if<Leader>(&role_)) replicate(*leader);
    if (auto* follower = std::get_if<Follower>(&role_);
        follower && std::exchange(follower->reply_due, false)) {
        const Index flushed = std::min(follower->matched, log_.flushed_index());
        send(follower->leader, Accepted{term(), follower->matched, flushed});
    }
    return std::exchange(outbox_, {});
}

NodeId Core::leader() const {
    if (const auto* follower = std::get_if<Follower>(&role_)) return follower->leader;
    return std::holds_alternative<Leader>(role_) ? self_ : no_node;
}

bool Core::needs(NodeId from, const Chunk& chunk) const {
    const auto* follower = std::get_if<Follower>(&role_);
    return follower && follower->leader == from && chunk.term == term() && chunk.last.index > commit_;
}

void Core::restore(const Chunk& chunk) {
    log_.reset(chunk.last, chunk.config);
    commit_ = chunk.last.index;
    auto& follower = std::get<Follower>(role_);
    follower.matched = commit_;
    follower.reply_due = true;
}

// Such a message is dropped before its term is looked at (4.2.3).
bool Core::disruptive(NodeId from, const Message& message) const {
    if (from == self_ || from == no_node || term_of(message) > term() + max_term_leap) return true;
    if (std::holds_alternative<PreVoteRequest>(message)) return loyal();
    if (const auto* request = std::get_if<VoteRequest>(&message)) return loyal() && !request->invited;
    const auto* leader = std::get_if<Leader>(&role_);
    return leader && std::holds_alternative<Outdated>(message) && !leader->followers.contains(from);
}

// Tells a deposed leader or a late candidate of the new term.
void Core::answer_stale(NodeId from, const Message& message) {
    if (const auto* append = std::get_if<Append>(&message)) note_false_alarm(append->term);
    if (std::holds_alternative<Append>(message) || std::holds_alternative<PreVoteRequest>(message)) {
        send(from, Outdated{term()});
    }
}

void Core::step_down() {
    if (std::holds_alternative<Leader>(role_)) restart_election_timer();
    role_ = Follower{};
}

// Null if the term has another leader, which only a faulty peer can bring about.
Core::Follower* Core::follow(NodeId sender) {
    if (leader() == no_node) role_ = Follower{.leader = sender};
    if (leader() != sender) return nullptr;
    auto& follower = std::get<Follower>(role_);
    note_leader_heard(now_ - std::exchange(follower.heard_at, now_));
    // Every leader holds what is committed, so the compacted part of the log needs no comparing.
    follower.matched = std::max(follower.matched, commit_);
    restart_election_timer();
    return &follower;
}

void Core::on(NodeId from, const Append& append) {
    Follower* follower = follow(from);
    if (follower == nullptr) return;
    const Index previous = append.previous.index;
    if (previous > follower->matched && !log_.holds(append.previous)) {
        const Index hint = previous > log_.last().index ? log_.last().index : follower->matched;
        return send(from, Rejected{term(), previous, hint});
    }
    store_entries(*follower, append);
    commit_ = std::max(commit_, std::min(append.commit, follower->matched));
    follower->reply_due = true;
}

void Core::store_entries(Follower& follower, const Append& append) {
    Index index = append.previous.index;
    for (const Entry& entry : append.entries) {
        ++index;
        if (index <= follower.matched || log_.holds({entry.term, index})) continue;
        if (index <= log_.last().index) log_.truncate_after(index - 1);
        log_.append(entry);
    }
    follower.matched = std::max(follower.matched, index);
}

// A node whose log reaches the snapshot keeps that log: it may have acknowledged entries beyond.
void Core::on(NodeId from, const Chunk& chunk) {
    Follower* follower = follow(from);
    if (follower == nullptr || (chunk.last.index > commit_ && !log_.holds(chunk.last))) return;
    commit_ = std::max(commit_, chunk.last.index);
    follower->matched = std::max(follower->matched, commit_);
    follower->reply_due = true;
}

}  // namespace grid::store::raft
