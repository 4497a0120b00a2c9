#pragma once

#include "node/coordinator/listing.hpp"
#include "node/coordinator/watchers.hpp"

namespace grid::node {

// Answers the requests that change nothing, from any copy of the state. Each may throw Error.
class Reader {
public:
    Reader(Context& context, const store::Queue& queue, Batches& batches, WaitReason wait_reason,
           const Watchers::Trouble& trouble)
        : context_(context),
          queue_(queue),
          batches_(batches),
          wait_reason_(std::move(wait_reason)),
          trouble_(trouble),
          watchers_(context, queue, trouble) {}

    void answer(NodeId from, GetSettings request, const Then<GetSettings::Reply>& then);
    void answer(NodeId from, GetEvents request, const Then<GetEvents::Reply>& then);
    void answer(NodeId from, const ListJobs& request, const Then<ListJobs::Reply>& then);
    void answer(NodeId from, Await request, const Then<Await::Reply>& then);
    void answer(NodeId from, const Locate& request, const Then<Locate::Reply>& then);

    void has_news(store::BatchId id) { watchers_.has_news(id); }

private:
    Context& context_;
    const store::Queue& queue_;
    Batches& batches_;
    WaitReason wait_reason_;
    Watchers::Trouble trouble_;
    Watchers watchers_;
};

}  // namespace grid::node
