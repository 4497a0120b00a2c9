#pragma once

#include "node/api/file_messages.hpp"
#include "node/service/queries.hpp"
#include "node/transfer/transfer.hpp"

namespace grid::node {

// Hands out jobs' results on any node. Both requests may throw Error.
class Fetches {
public:
    Fetches(Context& context, Queries& queries, Transfer& transfer);

    void fetch(const store::Caller& caller, const api::Fetch& request, const Then<api::Fetch::Reply>& then);
    void collect(const store::Caller& caller, const api::Collect& request,
                 const Then<api::Collect::Reply>& then);

private:
    class Page;
    struct InUse {
        store::BlobHandle file;
        Millis until{};
    };

    Context& context_;
    Queries& queries_;
    Transfer& transfer_;
    std::map<Hash, InUse> in_use_;  // partly read: the cache must not drop them between two pages
};

}  // namespace grid::node
