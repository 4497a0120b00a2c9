#include "node/transfer/blob_cache.hpp"

#include "store/records.hpp"

namespace grid::node {
namespace {

constexpr Millis tidy_period = 5s;
// Each costs a file and some memory, however small it is.
constexpr std::size_t max_cached_blobs = 100'000;

struct Stored {
    Hash id{};
    store::FileNumber file{};
    std::uint64_t size = 0;
    GRID_FIELDS(id, file, size)
};

}  // namespace

BlobCache::BlobCache(Context& context, std::uint64_t limit_bytes, bool salvage)
    : context_(context), limit_bytes_(limit_bytes) {
    store::BlobFiles& files = context.environment.blob_files();
    std::map<store::FileNumber, store::BlobHandle> present;
    for (const store::FileNumber file : files.list()) present[file] = files.own(file);

    std::vector<std::string> stale;
    store::each<Stored>(
        context.database, store::key(LocalKey::blob), {}, [&](std::string_view key, const Stored& blob) {
            if (const auto file = present.extract(blob.file)) {
                cached_[blob.id] = {.file = file.mapped(), .size = blob.size, .flushed = true};
            } else {
                files.own(blob.file);  // retires its number, in case the erasure below is lost
                stale.emplace_back(key);
            }
            return true;
        });
    for (const auto& key : stale) context.database.erase(key);
    context.timers.every(tidy_period, [this] { tidy(); });
    if (!salvage) return;
    std::vector<store::BlobHandle> unlisted;
    unlisted.reserve(present.size());
    for (const auto& file : present) unlisted.push_back(file.second);
    salvaging_.emplace();
    context.timers.after({},
                         [this, unlisted] { this->salvage(unlisted, context_.now() + unreadable_for_good); });
}

store::BlobHandle BlobCache::find(const Hash& id) {
    const auto found = cached_.find(id);
    if (found == cached_.end()) return nullptr;
    found->second.last_use = ++uses_;
    return found->second.file;
}

BlobCache::Cached BlobCache::fresh(const store::BlobHandle& file, std::uint64_t size) const {
    return {.file = file,
            .size = size,
            .stamp = context_.environment.blob_files().stamp(*file),
            .hashed_at = context_.now(),
            .checked_at = context_.now()};
}

store::BlobHandle BlobCache::adopt(const store::NewBlob& blob) {
    const Hash id = blob.blob.id();
    if (const auto known = cached_.find(id); known == cached_.end()) {
        cached_[id] = fresh(blob.file, blob.blob.size);
    } else if (!trusted(known->second)) {
        known->second.spare = blob.file;
    }
    return find(id);
}

store::Blobs BlobCache::adopt(const std::vector<store::NewBlob>& blobs) {
    store::Blobs adopted;
    for (const auto& blob : blobs) adopted[blob.blob.id()] = adopt(blob);
    return adopted;
}

void BlobCache::make_durable(store::Blobs blobs, Then<Done> then) {
    std::erase_if(blobs, [&](const auto& blob) {
        const auto found = cached_.find(blob.first);
        return found != cached_.end() && found->second.file == blob.second && found->second.flushed;
    });
    if (blobs.empty()) return then(Done{});
    next_.blobs.merge(blobs);
    next_.waiters.push_back(std::move(then));
    flush_group();
}

void BlobCache::flush_group() {
    if (flushing_ || next_.waiters.empty()) return;
    flushing_ = true;
    const auto group = std::make_shared<Group>(std::exchange(next_, {}));
    std::vector<store::FileNumber> numbers;
    for (const auto& blob : group->blobs) numbers.push_back(*blob.second);

    const auto flush = [&files = context_.environment.blob_files(), numbers] {
        files.flush(numbers);
        return Done{};
    };
    in_background(context_.environment, Threads::files, flush, [this, group](const Result<Done>& result) {
        for (const auto& [id, file] : result ? group->blobs : store::Blobs{}) {
            const auto blob = cached_.find(id);
            if (blob == cached_.end() || blob->second.file != file) continue;  // it was damaged
            blob->second.flushed = true;
            store::save(context_.database, store::key(LocalKey::blob, id),
                        Stored{id, *file, blob->second.size});
        }
        flushing_ = false;
        flush_group();
        for (const auto& then : group->waiters) then(result);
    });
}

void BlobCache::tidy() {
    evict();
    scrub();
    store::Blobs unflushed;
    for (const auto& [id, blob] : cached_) {
        if (!blob.flushed) unflushed[id] = blob.file;
    }
    make_durable(std::move(unflushed), [this](const Result<Done>& result) {
        result ? context_.database.flush([] {}) : context_.log(result.error().message);
    });

    store::BlobFiles& files = context_.environment.blob_files();
    if (auto trash = files.take_trash(); !trash.empty()) {
        const auto remove = [&files, trash = std::move(trash)] {
            for (const store::FileNumber file : trash) files.remove(file);
        };
        context_.environment.run(Threads::clean_up, remove, [] {});
    }
}

void BlobCache::evict() {
    std::vector<decltype(cached_)::iterator> unused;
    std::uint64_t bytes = 0;
    for (auto blob = cached_.begin(); blob != cached_.end(); ++blob) {
        if (blob->second.file.use_count() > 1) continue;
        unused.push_back(blob);
        bytes += blob->second.size;
    }
    const std::uint64_t limit = context_.storage.state() == DiskState::sound ? limit_bytes_ : 0;
    const auto within_limits = [&] { return bytes <= limit && unused.size() <= max_cached_blobs; };
    if (within_limits()) return;
    std::ranges::sort(unused, std::greater{}, [](auto blob) { return blob->second.last_use; });
    for (; !within_limits(); unused.pop_back()) {
        bytes -= unused.back()->second.size;
        context_.database.erase(store::key(LocalKey::blob, unused.back()->first));
        cached_.erase(unused.back());
    }
}

}  // namespace grid::node
