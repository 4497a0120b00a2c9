#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include <set>
#include "base/node_id.hpp"

namespace grid::gossip {

using Random = std::mt19937_64;

// Deals each of its nodes once a round, in a new random order, at a constant cost for each.
class Rotation {
public:
    std::size_t size() const { return nodes_.size(); }
    void add(NodeId node) { nodes_.push_back(node); }

    void remove(NodeId node) {
        const auto place = std::ranges::find(nodes_, node);
        if (place == nodes_.end()) return;
        if (static_cast<std::size_t>(place - nodes_.begin()) < dealt_) --dealt_;
        nodes_.erase(place);
    }

    // Those that stay keep their turns.
    void assign(std::set<NodeId> wanted) {
        for (const NodeId node : std::vector(nodes_)) {
            if (wanted.erase(node) == 0) remove(node);
        }
        for (const NodeId node : wanted) add(node);
    }

    // `count` different nodes, or all if there are fewer.
    std::vector<NodeId> deal(std::size_t count, Random& random) {
        std::vector<NodeId> hand;
        while (hand.size() < std::min(count, nodes_.size())) {
            if (dealt_ == nodes_.size()) dealt_ = 0;
            std::swap(nodes_[dealt_], nodes_[dealt_ + random() % (nodes_.size() - dealt_)]);
            const NodeId node = nodes_[dealt_++];
            if (std::ranges::find(hand, node) == hand.end()) hand.push_back(node);
        }
        return hand;
    }

private:
    std::vector<NodeId> nodes_;
    std::size_t dealt_ = 0;  // those before this index have had their turn
};

}  // namespace grid::gossip
