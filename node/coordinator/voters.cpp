#include "node/coordinator/voters.hpp"

#include <algorithm>
#include <functional>
#include <map>

namespace grid::node {
namespace {

using store::raft::Config;
using Nodes = std::vector<const Candidate*>;

std::size_t odd_up_to(std::size_t count) { return count == 0 ? 1 : (count - 1) | 1U; }

template <class Predicate>
Nodes those(Nodes nodes, Predicate wanted) {
    std::erase_if(nodes, [&](const Candidate* node) { return !wanted(*node); });
    return nodes;
}

// Whether that many can be chosen so that no zone has half of them.
bool can_outlast_any_zone(const Nodes& nodes, std::size_t voters) {
    std::map<std::string_view, std::size_t> in_zone;
    const auto has_room = [&](const Candidate* node) {
        return node->zone.empty() || ++in_zone[node->zone] <= voters / 2;
    };
    return static_cast<std::size_t>(std::ranges::count_if(nodes, has_room)) >= voters;
}

std::size_t best_size(Nodes nodes) {
    if (Nodes steady = those(nodes, std::mem_fn(&Candidate::always_on)); !steady.empty()) nodes = steady;
    const std::size_t size = std::min(max_voters, odd_up_to(nodes.size()));
    return size > 3 && !can_outlast_any_zone(nodes, size) && can_outlast_any_zone(nodes, 3) ? 3 : size;
}

class Plan {
public:
    Plan(const Config& current, NodeId leader, const std::vector<Candidate>& nodes)
        : current_(current), leader_(leader) {
        for (const Candidate& node : nodes) all_.push_back(&node);
        choose_size();
        choose_voters();
    }

    Config step() const {
        Config next = current_;
        const std::size_t size = current_.voters.size();
        const Nodes ready = those(all_, [&](const Candidate& node) {
            return current_.learners.contains(node.id) && node.fit && node.caught_up;
        });
        const Nodes heirs = those(ready, [&](const Candidate& node) { return wanted_.contains(node.id); });
        const NodeId spare = least_needed_voter();
        // An even number survives no more than the odd one below it, so growth waits for a pair.
        const bool grows = size < size_ && heirs.size() >= 1 + size % 2;
        if (size > size_) {
            if (has_majority_without(spare)) next.voters.erase(spare);
        } else if (grows || (size == size_ && !heirs.empty())) {
            next.voters.insert(heirs.front()->id);
        } else if (spare != no_node && is_gone(spare) && !ready.empty()) {
            next.voters.insert(ready.front()->id);  // at once, and a better one later
        }
        next.learners = standbys(next.voters);
        return next;
    }

private:
    bool votes_now(NodeId id) const { return current_.voters.contains(id); }
    bool usable(const Candidate& node) const { return current_.contains(node.id) ? !node.gone : node.fit; }

    const Candidate* find(NodeId id) const {
        const auto found = std::ranges::find(all_, id, &Candidate::id);
        return found == all_.end() ? nullptr : *found;
    }
    bool is_gone(NodeId id) const { return find(id) == nullptr || find(id)->gone; }
    bool may_be_voter(const Candidate& node) const { return votes_now(node.id) ? !node.gone : node.fit; }

    void choose_size() {
        const std::size_t present = odd_up_to(current_.voters.size());
        std::size_t most = best_size(all_);
        if (!std::ranges::all_of(all_, &Candidate::known))
            most = std::max(most, std::min(present, odd_up_to(all_.size())));
        const std::size_t at_hand =
            best_size(those(all_, [&](const Candidate& node) { return may_be_voter(node); }));
        size_ = std::min(most, std::max(present, at_hand));
    }

    void choose_voters() {
        Nodes open = those(all_, [&](const Candidate& node) { return node.fit || votes_now(node.id); });
        std::map<std::string_view, int> in_zone;
        const auto merit = [&](const Candidate* node) {
            return std::tuple{
                may_be_voter(*node), node->always_on,     -in_zone[node->zone], votes_now(node->id),
                node->votes,         node->id == leader_, node->caught_up,      current_.contains(node->id)};
        };
        while (wanted_.size() < size_ && !open.empty()) {
            const auto best = std::ranges::max_element(open, {}, merit);
            if (!(*best)->zone.empty()) ++in_zone[(*best)->zone];
            wanted_.insert((*best)->id);
            open.erase(best);
        }
    }

    // no_node if all are wanted.
    NodeId least_needed_voter() const {
        std::vector<NodeId> spare;
        std::ranges::set_difference(current_.voters, wanted_, std::back_inserter(spare));
        const auto need = [&](NodeId id) {
            return std::tuple{!is_gone(id), find(id) != nullptr && find(id)->votes, id == leader_};
        };
        return spare.empty() ? no_node : *std::ranges::min_element(spare, {}, need);
    }

    bool has_majority_without(NodeId spare) const {
        const Nodes able = those(all_, [&](const Candidate& node) {
            return node.id != spare && votes_now(node.id) && node.votes;
        });
        return 2 * able.size() > current_.voters.size() - 1;
    }

    std::set<NodeId> standbys(const std::set<NodeId>& voters) const {
        Nodes open =
            those(all_, [&](const Candidate& node) { return !voters.contains(node.id) && usable(node); });
        std::ranges::stable_sort(open, std::greater{}, [&](const Candidate* node) {
            return std::tuple{wanted_.contains(node->id), node->always_on, current_.contains(node->id)};
        });
        std::set<NodeId> chosen;
        for (std::size_t i = 0; i < std::min(open.size(), max_standbys); ++i) chosen.insert(open[i]->id);
        return chosen;
    }

    const Config& current_;
    NodeId leader_;
    Nodes all_;
    std::size_t size_ = 1;
    std::set<NodeId> wanted_;
};

}  // namespace

std::optional<Config> next_config(const Config& current, NodeId leader, const std::vector<Candidate>& nodes) {
    const Config next = Plan(current, leader, nodes).step();
    return next == current ? std::nullopt : std::optional(next);
}

}  // namespace grid::node
