// The leader's side: replication (3.5), changes of membership (4.1) and handing over (3.10).

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/raft/core.hpp"

namespace grid::store::raft {
namespace {

// In election timeouts. Twice a follower's shortest patience: by then the others have moved on anyway.
constexpr int silence_limit = 2;
// In election timeouts: one for the target to catch up, one for its election.
constexpr int transfer_limit = 2;
// In election timeouts. A snapshot's view pins old data, but starting again wastes what was sent.
constexpr int snapshot_silence_limit = 50;

std::size_t voters_changed(const Config& before, const Config& after) {
    std::vector<NodeId> changed;
    std::ranges::set_symmetric_difference(before.voters, after.voters, std::back_inserter(changed));
    return changed.size();
}

}  // namespace

bool Core::established() const {
    const auto* leader = std::get_if<Leader>(&role_);
    return leader && commit_ >= leader->term_start;
}

std::optional<Index> Core::propose(Bytes command) {
    if (!accepting()) return std::nullopt;
    log_.append({term(), std::move(command)});
    return log_.last().index;
}

// Without the wait for an entry of its own term, two leaders' changes could have disjoint majorities.
bool Core::change(const Config& config) {
    if (!accepting() || log_.config_index() > commit_) return false;
    const std::size_t changed = voters_changed(log_.config(), config);
    if (changed > 1 || !well_formed(config)) {
        throw Error{
            fmt::format("cannot go from {} voters to {} voters and {} learners, with {} voters changed",
                        log_.config().voters.size(), config.voters.size(), config.learners.size(), changed),
            "add or remove one voter at a time, keep at least one, and name each node once"};
    }
    log_.append({term(), config});
    track_members(std::get<Leader>(role_));
    return true;
}

void Core::transfer_to(NodeId voter) {
    auto* leader = std::get_if<Leader>(&role_);
    if (leader == nullptr || leader->transfer || voter == self_ || !log_.config().voters.contains(voter))
        return;
    leader->transfer = Transfer{voter, now_ + transfer_limit * options_.election_timeout};
}

bool Core::caught_up(NodeId node) const {
    const auto* leader = std::get_if<Leader>(&role_);
    if (leader == nullptr) return false;
    const auto found = leader->followers.find(node);
    if (found == leader->followers.end()) return node == self_;
    return found->second.level_since(now_ - options_.election_timeout);
}

std::optional<NodeId> Core::best_successor() const {
    const auto* leader = std::get_if<Leader>(&role_);
    if (leader == nullptr) return std::nullopt;
    std::optional<NodeId> best;
    std::pair<bool, Index> best_merit{false, 0};
    for (const auto& [node, follower] : leader->followers) {
        const std::pair merit{caught_up(node), follower.flushed()};
        if (!log_.config().voters.contains(node) || !answers(follower) || merit <= best_merit) continue;
        best = node;
        best_merit = merit;
    }
    return best;
}

Index Core::replicated() const {
    Index least = commit_;
    if (const auto* leader = std::get_if<Leader>(&role_)) {
        for (const auto& [node, follower] : leader->followers) {
            if (answers(follower)) least = std::min(least, follower.flushed());
        }
    }
    return least;
}

std::set<NodeId> Core::needing_snapshot() const {
    std::set<NodeId> nodes;
    if (const auto* leader = std::get_if<Leader>(&role_)) {
        const Millis lately = now_ - snapshot_silence_limit * options_.election_timeout;
        for (const auto& [node, follower] : leader->followers) {
            if (follower.mode() == Progress::Mode::snapshot && follower.heard_since(lately))
                nodes.insert(node);
        }
    }
    return nodes;
}

void Core::become_leader() {
    log_.append({term(), TermStart{}});
    role_ = Leader{.term_start = log_.last().index};
    track_members(std::get<Leader>(role_));
}

void Core::track_members(Leader& leader) {
    for (const auto* members : {&log_.config().voters, &log_.config().learners}) {
        for (const NodeId node : *members) {
            if (node != self_) leader.followers.try_emplace(node, log_.last().index, now_);
        }
    }
}

// A leader without a majority steps down, so that its callers look elsewhere (6.2).
void Core::tick(Leader& leader) {
    std::set<NodeId> present{self_};
    for (const auto& [node, follower] : leader.followers) {
        if (answers(follower)) present.insert(node);
    }
    if (leader.transfer && now_ >= leader.transfer->deadline) leader.transfer.reset();
    if (!is_majority(present) || (retiring() && !leader.transfer)) step_down();
}

bool Core::accepting() const { return established() && !std::get<Leader>(role_).transfer && !retiring(); }

bool Core::retiring() const {
    return log_.config_index() <= commit_ && !log_.config().voters.contains(self_);
}

bool Core::answers(const Progress& follower) const {
    return follower.heard_since(now_ - silence_limit * options_.election_timeout);
}

// Null unless this node leads that one.
Progress* Core::heard_from(NodeId follower) {
    auto* leader = std::get_if<Leader>(&role_);
    if (leader == nullptr) return nullptr;
    const auto found = leader->followers.find(follower);
    if (found == leader->followers.end()) return nullptr;
    found->second.on_heard(now_);
    return &found->second;
}

void Core::on(NodeId from, const Accepted& reply) {
    Progress* follower = heard_from(from);
    if (follower == nullptr || reply.matched > log_.last().index) return;
    follower->on_accepted(reply, log_.last().index, now_);
    advance_commit(std::get<Leader>(role_));
}

void Core::on(NodeId from, const Rejected& reply) {
    Progress* follower = heard_from(from);
    if (follower && reply.previous <= log_.last().index) follower->on_rejected(reply, log_.start().index);
}

void Core::on(NodeId from, const ChunkWanted&) { heard_from(from); }

void Core::advance_commit(Leader& leader) {
    std::vector<Index> flushed;
    for (const NodeId voter : log_.config().voters) {
        flushed.push_back(voter == self_ ? log_.flushed_index() : leader.followers.at(voter).flushed());
    }
    std::ranges::sort(flushed, std::greater());
    const Index on_majority = flushed[flushed.size() / 2];
    // Copies of an earlier term's entry do not commit it: another leader could still replace it (3.6.2).
    if (on_majority < leader.term_start || on_majority <= commit_) return;
    commit_ = on_majority;
    if (!retiring()) return;
    if (const auto successor = best_successor()) transfer_to(*successor);
}

void Core::replicate(Leader& leader) {
    for (auto& [node, follower] : leader.followers) send_append(node, follower);

    auto& transfer = leader.transfer;
    if (transfer && now_ >= transfer->invite_at &&
        leader.followers.at(transfer->target).flushed() == log_.last().index) {
        send(transfer->target, TakeOver{term()});
        transfer->invite_at = now_ + options_.heartbeat;
    }
    // Removed nodes are served until now, so that those within reach learn of their removal.
    if (log_.config_index() <= commit_) {
        std::erase_if(leader.followers,
                      [&](const auto& pair) { return !log_.config().contains(pair.first); });
    }
}

void Core::send_append(NodeId to, Progress& follower) {
    follower.on_compacted(log_.start().index);
    std::vector<Entry> entries;
    Amount batch;
    while (follower.mode() == Progress::Mode::streaming &&
           follower.next() + batch.entries <= log_.last().index) {
        const Amount unflushed{follower.in_flight().entries + batch.entries + 1,
                               follower.in_flight().bytes + batch.bytes};
        if (unflushed.exceeds(options_.in_flight) || batch.bytes >= options_.message_bytes) break;
        entries.push_back(log_.read(follower.next() + batch.entries));
        batch = {batch.entries + 1, batch.bytes + size_of(entries.back())};
    }
    if (entries.empty() && !follower.append_due(commit_, now_)) return;
    const Index previous = follower.next() - 1;
    send(to, Append{term(), {log_.term_at(previous), previous}, std::move(entries), commit_});
    follower.on_sent(batch, commit_, now_ + options_.heartbeat);
}

}  // namespace grid::store::raft
