#pragma once

#include "node/transfer/transfer.hpp"
#include "store/queue/model.hpp"

namespace grid::node {

// Keeps flushed copies of pinned files, until the log says that they are no longer needed.
class Keeper {
public:
    Keeper(Context& context, BlobCache& cache, Transfer& transfer);

    // Makes files whose blobs are in the cache durable here and on one peer, `preferred` if it is up, and
    // names those holders in the set. With no peer to be had it makes do with one copy, and adds one later.
    void secure(store::PinId pin, store::FileSet set, NodeId preferred, const Then<store::FileSet>& then);

private:
    struct HoldCopy;
    struct Record;
    struct Held {
        store::PinId pin;
        store::Blobs logs;  // and the listing that names them
        store::Blobs others;
        Millis review_at{};  // by the wall clock, as the logs expire
    };

    void serve(const HoldCopy& copy, Then<Done> then);
    void hold(const HoldCopy& copy, Then<Done> then);
    void fetch_all(const HoldCopy& copy, const Then<Held>& then);
    void save(const std::string& key, Held held);
    std::vector<NodeId> candidates(NodeId preferred);
    void copy_to(std::vector<NodeId> peers, const HoldCopy& copy, const std::function<void(NodeId)>& then,
                 int silences = 0);
    void review();
    void top_up(store::PinId pin, const store::FileSet& set);

    Context& context_;
    BlobCache& cache_;
    Transfer& transfer_;
    std::map<std::string, Held> held_;  // by database key
    std::map<std::string, std::vector<Then<Done>>> coming_;
    std::set<store::PinId> topping_up_;
    std::string reviewed_;  // the last key that the coordinator was asked about
};

}  // namespace grid::node
