#pragma once

#include "node/context.hpp"
#include "store/blobs/manifest_writer.hpp"

namespace grid::node {

// The blobs that this node has whole. One that somebody holds a handle to stays; the rest are a bounded
// cache.
class BlobCache {
public:
    // Forgets the files that were never flushed, since a power cut may have torn them.
    BlobCache(Context& context, std::uint64_t limit_bytes);

    // Null if it is not here.
    store::BlobHandle find(const Hash& id);
    // The handle is another file's if the content was here already.
    store::BlobHandle adopt(const store::NewBlob& blob);
    store::Blobs adopt(const std::vector<store::NewBlob>& blobs);
    // Flushes their files, together with others'. They outlast a crash once the database is flushed too.
    void make_durable(store::Blobs blobs, Then<Done> then);

private:
    struct Cached {
        store::BlobHandle file;
        std::uint64_t size = 0;
        std::uint64_t last_use = 0;
        bool flushed = false;
    };
    struct Group {
        store::Blobs blobs;
        std::vector<Then<Done>> waiters;
    };

    void flush_group();
    void tidy();
    void evict();

    Context& context_;
    std::uint64_t limit_bytes_;
    std::map<Hash, Cached> cached_;
    std::uint64_t uses_ = 0;
    Group next_;
    bool flushing_ = false;
};

}  // namespace grid::node
