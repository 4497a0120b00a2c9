// Choosing a leader (3.4), with pre-votes (9.6).

#include <algorithm>

#include "store/raft/core.hpp"

namespace grid::store::raft {
namespace {

// In election timeouts: how long a new leader must be heard steadily.
constexpr int probation_length = 2;
constexpr int max_patience_doublings = 5;

}  // namespace

Millis Core::patience() const {
    if (leader() == no_node || leader() == self_) return options_.election_timeout;
    return options_.election_timeout * (1 << probation_.false_alarms);
}

void Core::note_leader_heard(Millis silence) {
    if (std::exchange(probation_.term, term()) != term()) probation_.heard_for = 0ms;
    probation_.heard_for += std::min(silence, 2 * options_.heartbeat);
    if (probation_.heard_for >= probation_length * options_.election_timeout) probation_.false_alarms = 0;
}

void Core::note_false_alarm(Term replaced) {
    if (replaced <= probation_.last_false_alarm) return;
    probation_.last_false_alarm = replaced;
    probation_.false_alarms = std::min(probation_.false_alarms + 1, max_patience_doublings);
}

void Core::restart_election_timer() {
    const auto spread = static_cast<std::uint64_t>(options_.election_timeout.count());
    election_at_ = now_ + patience() + Millis(random_() % spread);
}

// Until its removal is committed, a voter may be the only one whose log can win (4.2.2).
bool Core::may_stand() const {
    if (log_.in_doubt() || log_.last() < log_.vouched()) return false;
    return log_.config().voters.contains(self_) ||
           (log_.config_index() > commit_ && log_.config_at(log_.config_index() - 1).voters.contains(self_));
}

// Has a leader that is known to work, and so helps nobody to replace it.
bool Core::loyal() const {
    const auto* follower = std::get_if<Follower>(&role_);
    return leader() != no_node && (!follower || now_ < follower->heard_at + patience());
}

bool Core::is_majority(const std::set<NodeId>& nodes) const {
    const auto& voters = log_.config().voters;
    const auto count = std::ranges::count_if(nodes, [&](NodeId node) { return voters.contains(node); });
    return 2 * static_cast<std::size_t>(count) > voters.size();
}

void Core::ask_voters(const Message& request) {
    for (const NodeId voter : log_.config().voters) {
        if (voter != self_) send(voter, request);
    }
}

void Core::canvass() {
    restart_election_timer();
    if (!may_stand()) return step_down();
    if (!std::holds_alternative<Candidate>(role_)) role_ = Candidate{};
    std::get<Candidate>(role_).pre_votes = {self_};
    if (is_majority({self_})) return stand(false);
    ask_voters(PreVoteRequest{term(), log_.last()});
}

void Core::stand(bool invited) {
    restart_election_timer();
    log_.set_ballot({term() + 1, self_});
    role_ = Candidate{.votes = {self_}};
    if (is_majority({self_})) return become_leader();
    ask_voters(VoteRequest{term(), log_.last(), invited});
}

// Any node answers, whatever its configuration says: it may have been made a voter without hearing so.
void Core::on(NodeId from, const PreVoteRequest& request) {
    if (request.last < log_.vouched()) return;
    send(from, PreVote{term()});
    // Of two that canvass at once, one gives way: a split vote would cost another timeout.
    auto* candidate = std::get_if<Candidate>(&role_);
    if (candidate && std::pair(request.last, from) > std::pair(log_.last(), self_))
        candidate->pre_votes.clear();
}

void Core::on(NodeId from, const PreVote&) {
    auto* candidate = std::get_if<Candidate>(&role_);
    if (candidate == nullptr || candidate->pre_votes.empty() || !log_.config().voters.contains(from)) return;
    candidate->pre_votes.insert(from);
    if (is_majority(candidate->pre_votes)) stand(false);
}

void Core::on(NodeId from, const VoteRequest& request) {
    if (request.last < log_.vouched()) return;  // it may lack a committed entry (3.6.1)
    if (log_.ballot().vote == no_node) log_.set_ballot({term(), from});
    if (log_.ballot().vote != from) return;
    if (std::holds_alternative<Candidate>(role_)) step_down();
    restart_election_timer();
    send(from, Vote{term()});
}

void Core::on(NodeId from, const Vote&) {
    auto* candidate = std::get_if<Candidate>(&role_);
    if (candidate == nullptr || candidate->votes.empty() || !log_.config().voters.contains(from)) return;
    candidate->votes.insert(from);
    if (is_majority(candidate->votes)) become_leader();
}

void Core::on(NodeId from, const TakeOver&) {
    if (follow(from) != nullptr && may_stand()) stand(true);
}

}  // namespace grid::store::raft
