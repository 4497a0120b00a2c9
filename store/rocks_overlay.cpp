#include "store/rocks_overlay.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace grid::store {

std::string key_after(std::string_view prefix) {
    std::string key(prefix.substr(0, prefix.find_last_not_of('\xff') + 1));
    if (!key.empty()) ++key.back();
    return key;
}

rocksdb::Status Overlay::get(std::string_view key, std::string& value) const {
    const auto own = rows_.find(key);
    if (own == rows_.end() && !range_erased(key))
        return below_ != nullptr ? below_->get(key, value) : db_.Get(base_, key, &value);
    if (own == rows_.end()) return rocksdb::Status::NotFound();
    const std::optional<std::string>& written = own->second;
    if (!written) return rocksdb::Status::NotFound();
    value = *written;
    return {};
}

rocksdb::Status Overlay::scan(std::string_view prefix, std::string_view from,
                              const Table::Visitor& visit) const {
    if (rows_.empty() && erased_prefixes_.empty()) return scan_below(prefix, from, visit);
    auto own = rows_.lower_bound(std::max(prefix, from));
    bool more = true;
    const auto visit_own = [&] {
        const auto& [key, value] = *own++;
        if (value) more = visit(key, *value);
    };
    const auto merge = [&](std::string_view key, std::string_view value) {
        while (more && own != rows_.end() && own->first < key) visit_own();
        if (more && own != rows_.end() && own->first == key) {
            visit_own();
        } else if (more && !range_erased(key)) {
            more = visit(key, value);
        }
        return more;
    };
    rocksdb::Status status = range_erased(prefix) ? rocksdb::Status{} : scan_below(prefix, from, merge);
    while (status.ok() && more && own != rows_.end() && own->first.starts_with(prefix)) visit_own();
    return status;
}

rocksdb::Status Overlay::scan_below(std::string_view prefix, std::string_view from,
                                    const Table::Visitor& visit) const {
    if (below_ != nullptr) return below_->scan(prefix, from, visit);
    // The bound ends RocksDB's iterator before it wades through others' tombstones.
    const std::string end = key_after(prefix);
    const rocksdb::Slice bound(end);
    rocksdb::ReadOptions options = base_;
    if (!end.empty()) options.iterate_upper_bound = &bound;
    const std::unique_ptr<rocksdb::Iterator> row(db_.NewIterator(options));
    for (row->Seek(std::max(prefix, from)); row->Valid() && row->key().starts_with(prefix); row->Next()) {
        if (!visit(row->key().ToStringView(), row->value().ToStringView())) break;
    }
    return row->status();
}

void Overlay::set(std::string_view key, std::optional<std::string_view> value) {
    bytes_ += key.size() + value.value_or("").size();
    rows_[std::string(key)] = value;
}

void Overlay::erase_prefix(std::string_view prefix) {
    rows_.erase(rows_.lower_bound(prefix), rows_.lower_bound(key_after(prefix)));
    erased_prefixes_.emplace_back(prefix);
}

void Overlay::copy(const Overlay& other) {
    for (const std::string& prefix : other.erased_prefixes_) erase_prefix(prefix);
    for (const auto& [key, value] : other.rows_) set(key, value);
}

void Overlay::clear() {
    rows_.clear();
    erased_prefixes_.clear();
    bytes_ = 0;
}

rocksdb::Status Overlay::write() {
    if (rows_.empty() && erased_prefixes_.empty()) return {};
    rocksdb::WriteBatch batch;
    for (const std::string& prefix : erased_prefixes_)
        GRID_ASSERT(batch.DeleteRange(prefix, key_after(prefix)).ok());
    for (const auto& [key, value] : rows_)
        GRID_ASSERT((value ? batch.Put(key, *value) : batch.Delete(key)).ok());
    rocksdb::Status status = db_.Write({}, &batch);
    if (status.ok()) clear();
    return status;
}

bool Overlay::range_erased(std::string_view key) const {
    return std::ranges::any_of(erased_prefixes_, [&](const auto& prefix) { return key.starts_with(prefix); });
}

}  // namespace grid::store
