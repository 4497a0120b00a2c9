// How the BlobCache finds damage.

#include "node/transfer/blob_cache.hpp"
#include "node/transfer/remains.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

// Rot changes no stamp.
constexpr Millis hash_lasts = 24h;
// The steps of one job ask for the same blob in quick succession, and its stamp is then at hand.
constexpr Millis check_lasts = 250ms;

// For each round of the scrub, which then reads a terabyte in a day.
constexpr std::size_t scrubbed_blobs = 256;
constexpr std::uint64_t scrubbed_bytes = 64 * mib;
// Time enough for the holds that they belong to to be found again.
constexpr Millis salvage_kept_for = 24h;

constexpr Millis remains_kept_for = 10min;

store::Blob blob_in(store::BlobFiles& files, store::FileNumber file) {
    store::Blob blob;
    while (blob.size % store::chunk_bytes == 0) {
        const std::string chunk = files.read(file, blob.size, store::chunk_bytes);
        if (chunk.empty()) break;
        blob.size += chunk.size();
        blob.chunks.push_back(hash_of(chunk));
    }
    return blob;
}

}  // namespace

struct BlobCache::Inspection {
    Hash id{};
    store::BlobHandle file;
    std::uint64_t stamp = 0;  // that would need no hashing; then the one that was found
    bool hashed = false;
    bool sound = true;
    std::optional<Error> unreadable;

    void run(store::BlobFiles& files) {
        const std::uint64_t trusted = std::exchange(stamp, files.stamp(*file));
        hashed = stamp == 0 || stamp != trusted;
        try {
            if (hashed) sound = stamp != 0 && blob_in(files, *file).id() == id;
        } catch (const Error& error) {
            unreadable = error;
        }
    }
};

void BlobCache::check(const std::vector<Hash>& ids, const Then<Done>& then) {
    if (salvaging_ && !ids.empty()) return salvaging_->push_back([this, ids, then] { check(ids, then); });
    const auto left = std::make_shared<std::size_t>(1);  // for the loop below
    // Every blob gets a copy of this, and `then` may hold the list of them all.
    const Then<Done> one_done = [left, all_done = std::make_shared<Then<Done>>(then),
                                 worst = std::make_shared<Result<Done>>(Done{})](const Result<Done>& result) {
        if (!result) *worst = result;
        if (--*left == 0) (*all_done)(*worst);
    };
    const Millis now = context_.now();
    std::vector<Inspection> inspections;
    for (const Hash& id : ids) {
        const auto found = cached_.find(id);
        if (found == cached_.end()) continue;
        const Cached& blob = found->second;
        if (now - blob.checked_at < check_lasts && trusted(blob)) continue;
        ++*left;
        auto& waiters = checking_[id];
        waiters.push_back(one_done);
        if (waiters.size() == 1)
            inspections.push_back({id, blob.file, now - blob.hashed_at < hash_lasts ? blob.stamp : 0});
    }
    if (!inspections.empty()) inspect(std::move(inspections));
    one_done(Done{});
}

bool BlobCache::trusted(const Cached& blob) const {
    return blob.stamp != 0 && context_.now() - blob.hashed_at < hash_lasts &&
           context_.environment.blob_files().stamp(*blob.file) == blob.stamp;
}

void BlobCache::suspect(const Hash& id) {
    if (const auto found = cached_.find(id); found != cached_.end()) found->second.stamp = 0;
    check({id}, [](const Result<Done>&) {});
}

void BlobCache::inspect(std::vector<Inspection> inspections) {
    const auto all = std::make_shared<std::vector<Inspection>>(std::move(inspections));
    const auto work = [all, &files = context_.environment.blob_files()] {
        for (Inspection& inspection : *all) inspection.run(files);
    };
    context_.environment.run(Threads::files, work, [this, all] {
        for (const Inspection& inspection : *all) {
            const Result<Done> verdict = judge(inspection);
            const auto waiters = checking_.extract(inspection.id);
            for (const auto& then : waiters.mapped()) then(verdict);
        }
    });
}

// The inspection's handle has kept the blob in the cache.
Result<Done> BlobCache::judge(const Inspection& inspection) {
    Cached& blob = cached_.at(inspection.id);
    const Millis now = context_.now();
    if (inspection.unreadable) {
        blob.unreadable_since = blob.unreadable_since.value_or(now);
        if (now - *blob.unreadable_since < unreadable_for_good) return *inspection.unreadable;
    } else if (inspection.sound) {
        blob.unreadable_since.reset();
        blob.spare = nullptr;
        blob.stamp = inspection.stamp;
        blob.checked_at = now;
        if (inspection.hashed) blob.hashed_at = now;
        return Done{};
    }
    context_.log(fmt::format("blobs/{} is damaged; it is dropped, and fetched from a peer if it is needed",
                             static_cast<std::uint64_t>(*blob.file)));
    context_.database.erase(store::key(LocalKey::blob, inspection.id));
    if (!blob.spare && blob.size > store::chunk_bytes && !inspection.unreadable && inspection.stamp != 0) {
        Cached remains = fresh(blob.file, blob.size);
        remains.flushed = true;  // so that it is never recorded
        if (cached_.try_emplace(remains_of(inspection.id), std::move(remains)).second)
            context_.timers.after(remains_kept_for, [kept = blob.file] {});
    }
    const store::BlobHandle spare = blob.spare;
    spare ? void(blob = fresh(spare, blob.size)) : void(cached_.erase(inspection.id));
    on_damaged(inspection.id);
    return Done{};
}

// Goes round the blobs that are in use, so that a damaged copy is replaced before the other is lost too.
void BlobCache::scrub() {
    if (scrubbing_) return;
    std::vector<Hash> ids;
    std::uint64_t bytes = 0;
    auto blob = cached_.upper_bound(scrubbed_);
    for (; blob != cached_.end() && ids.size() < scrubbed_blobs && bytes < scrubbed_bytes; ++blob) {
        const Cached& each = blob->second;
        if (each.file.use_count() == 1) continue;
        ids.push_back(blob->first);
        if (each.stamp == 0 || context_.now() - each.hashed_at >= hash_lasts) bytes += each.size;
    }
    scrubbed_ = blob == cached_.end() ? Hash{} : ids.back();
    scrubbing_ = true;
    check(ids, [this](const Result<Done>&) { scrubbing_ = false; });
}

// A torn file gets a name that nobody asks for, and so does no harm.
void BlobCache::salvage(const std::vector<store::BlobHandle>& handles, Millis until) {
    const auto found = std::make_shared<std::vector<store::NewBlob>>();
    const auto unread = std::make_shared<std::vector<store::BlobHandle>>();
    const auto work = [handles, found, unread, &files = context_.environment.blob_files()] {
        for (const store::BlobHandle& file : handles) {
            try {
                found->push_back({blob_in(files, *file), file});
            } catch (const Error&) {
                unread->push_back(file);
            }
        }
    };
    context_.environment.run(Threads::files, work, [this, found, unread, until] {
        context_.timers.after(salvage_kept_for, [kept = adopt(*found)] {});
        if (!unread->empty() && context_.now() < until) {
            context_.timers.after(1s, [this, unread, until] { salvage(*unread, until); });
            return;
        }
        const auto waiters = std::exchange(salvaging_, std::nullopt);
        for (const auto& waiter : *waiters) waiter();
    });
}

}  // namespace grid::node
