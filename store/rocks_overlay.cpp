#include "store/rocks_overlay.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace grid::store {
namespace {

struct Copier : rocksdb::WriteBatch::Handler {
    Copier(Overlay& overlay, std::size_t count) : to(overlay), wanted(overlay.count() + count) {}

    bool Continue() override { return to.count() < wanted; }
    void Put(const rocksdb::Slice& key, const rocksdb::Slice& value) override {
        to.put(key.ToStringView(), value.ToStringView());
    }
    void Delete(const rocksdb::Slice& key) override { to.erase(key.ToStringView()); }
    rocksdb::Status DeleteRangeCF(std::uint32_t, const rocksdb::Slice& prefix,
                                  const rocksdb::Slice&) override {
        to.erase_stored(prefix.ToStringView());
        return {};
    }

    Overlay& to;
    std::size_t wanted;
};

}  // namespace

std::string key_after(std::string_view prefix) {
    std::string key(prefix.substr(0, prefix.find_last_not_of('\xff') + 1));
    if (!key.empty()) ++key.back();
    return key;
}

rocksdb::Status Overlay::get(std::string_view key, std::string& value) const {
    return range_erased(key) ? batch_.GetFromBatch(db_.GetDBOptions(), key, &value)
                             : batch_.GetFromBatchAndDB(&db_, base_, key, &value);
}

rocksdb::Status Overlay::scan(std::string_view prefix, std::string_view from,
                              const Table::Visitor& visit) const {
    // The bound ends RocksDB's iterator before it wades through others' tombstones. The batch's ignores it.
    const std::string end = key_after(prefix);
    const rocksdb::Slice bound(end);
    rocksdb::ReadOptions options = base_;
    if (!end.empty()) options.iterate_upper_bound = &bound;

    const std::unique_ptr<rocksdb::Iterator> row(batch_.NewIteratorWithBase(
        range_erased(prefix) ? rocksdb::NewEmptyIterator() : db_.NewIterator(options)));
    std::string unused;
    for (row->Seek(std::max(prefix, from)); row->Valid() && row->key().starts_with(prefix); row->Next()) {
        const std::string_view key = row->key().ToStringView();
        if (range_erased(key) && get(key, unused).IsNotFound()) continue;
        if (!visit(key, row->value().ToStringView())) break;
    }
    return row->status();
}

void Overlay::put(std::string_view key, std::string_view value) { GRID_ASSERT(batch_.Put(key, value).ok()); }

void Overlay::erase(std::string_view key) { GRID_ASSERT(batch_.Delete(key).ok()); }

void Overlay::erase_stored(std::string_view prefix) {
    GRID_ASSERT(batch_.GetWriteBatch()->DeleteRange(prefix, key_after(prefix)).ok());
    erased_prefixes_.emplace_back(prefix);
}

void Overlay::copy(const Overlay& other, std::size_t count) {
    Copier copier(*this, count);
    GRID_ASSERT(count == 0 || other.batch_.GetWriteBatch()->Iterate(&copier).ok());
}

rocksdb::Status Overlay::write() {
    if (count() == 0) return {};
    rocksdb::Status status = db_.Write({}, batch_.GetWriteBatch());
    if (status.ok()) {
        batch_.Clear();
        erased_prefixes_.clear();
    }
    return status;
}

// The batch's index knows nothing of a range deletion, so reads must look for one.
bool Overlay::range_erased(std::string_view key) const {
    return std::ranges::any_of(erased_prefixes_, [&](const auto& prefix) { return key.starts_with(prefix); });
}

}  // namespace grid::store
