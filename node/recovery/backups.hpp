#pragma once

#include "node/api/file_messages.hpp"
#include "node/recovery/recovery.hpp"
#include "node/service/queries.hpp"
#include "node/transfer/keeper.hpp"

namespace grid::node {

// Makes backups and takes them back, a page for each request. Both requests may throw Error.
class Backups {
public:
    Backups(Context& context, store::Replica& replica, Queries& queries, BlobCache& cache, Transfer& transfer,
            Keeper& keeper, Recovery& recovery);
    ~Backups();

    void backup(const api::Backup& request, const Then<api::Backup::Reply>& then);
    void restore(api::Restore request, const Then<api::Restore::Reply>& then);

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace grid::node
