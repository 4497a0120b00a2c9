#pragma once

#include "node/context.hpp"
#include "store/blobs/manifest_writer.hpp"

namespace grid::node {

// The blobs that this node has whole. One that somebody holds a handle to stays; the rest are a bounded
// cache.
class BlobCache {
public:
    // Forgets the files that the database does not list: they were never flushed, and a power cut may have
    // torn them. With `salvage` the database is at fault instead, so it finds out what they hold.
    BlobCache(Context& context, std::uint64_t limit_bytes, bool salvage);

    std::function<void(const Hash&)> on_damaged;  // it has been dropped

    // Null if it is not here.
    store::BlobHandle find(const Hash& id);
    // The handle is another file's if the content was here already.
    store::BlobHandle adopt(const store::NewBlob& blob);
    store::Blobs adopt(const std::vector<store::NewBlob>& blobs);
    // Flushes their files, together with others'. They outlast a crash once the database is flushed too.
    void make_durable(store::Blobs blobs, Then<Done> then);
    // Drops those that are here but damaged. It hashes a file only if that has changed or was last hashed
    // long ago. Fails if one cannot be read just now.
    void check(const std::vector<Hash>& ids, const Then<Done>& then);
    // Hashes it now.
    void suspect(const Hash& id);
    // While this lasts, a blob that is not found may yet be.
    bool salvaging() const { return salvaging_.has_value(); }

private:
    struct Cached {
        store::BlobHandle file;
        std::uint64_t size = 0;
        std::uint64_t last_use = 0;
        bool flushed = false;
        std::uint64_t stamp = 0;  // of its file when it was hashed; 0 if it was not in this run
        Millis hashed_at{}, checked_at{};
        std::optional<Millis> unreadable_since;
        store::BlobHandle spare;  // a new file with the same content, until this one is checked
    };
    struct Group {
        store::Blobs blobs;
        std::vector<Then<Done>> waiters;
    };

    struct Inspection;
    // A failed read may be a passing shortage, and the file may be the last copy.
    static constexpr Millis unreadable_for_good = 2min;

    void salvage(const std::vector<store::BlobHandle>& handles, Millis until);
    void inspect(std::vector<Inspection> inspections);
    Result<Done> judge(const Inspection& inspection);
    Cached fresh(const store::BlobHandle& file, std::uint64_t size) const;
    bool trusted(const Cached& blob) const;
    void scrub();
    void flush_group();
    void tidy();
    void evict();

    Context& context_;
    std::uint64_t limit_bytes_;
    std::map<Hash, Cached> cached_;
    std::uint64_t uses_ = 0;
    Group next_;
    bool flushing_ = false;
    std::map<Hash, std::vector<Then<Done>>> checking_;
    std::optional<std::vector<std::function<void()>>> salvaging_;  // and who waits for it
    Hash scrubbed_{};                                              // the last so far
    bool scrubbing_ = false;
};

}  // namespace grid::node
