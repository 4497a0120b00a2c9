#pragma once

#include "node/transfer/transfer.hpp"

namespace grid::node {

// A pin's holders, less those that are known to be down. For whoever asks for thousands of files while a
// user waits: each would otherwise take seconds to fail.
class LiveHolders {
public:
    LiveHolders(const View& view, std::vector<NodeId> holders) : live_(std::move(holders)) {
        std::erase_if(live_, [&](NodeId node) {
            const bool member = view.roster().members.contains(node);
            if (!member || view.liveness(node) != gossip::Liveness::down) return false;
            down_ = view.roster().name_of(node);
            return true;
        });
    }

    void open(Transfer& transfer, store::FileSet set, const Then<ManifestPtr>& then) const {
        set.holders = live_;
        transfer.open(set, doubting(then));
    }
    void fetch(Transfer& transfer, const store::Blob& blob, const Then<store::Blobs>& then) const {
        transfer.fetch({blob}, live_, doubting(then));
    }

private:
    // Files are not lost while a holder has not been asked.
    template <class T>
    Then<T> doubting(const Then<T>& then) const {
        return [then, down = down_](Result<T> result) {
            if (result || down.empty() || result.error().code == "system") return then(std::move(result));
            then(Error{down + ", which holds a copy, is down", "start its node", "unavailable"});
        };
    }

    std::vector<NodeId> live_;
    std::string down_;  // one of the others
};

}  // namespace grid::node
