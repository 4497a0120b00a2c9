#pragma once

#include "base/error.hpp"
#include "store/blobs/blob_files.hpp"
#include "store/blobs/manifest.hpp"
#include "tests/sim/world.hpp"

namespace grid::sim {

// A machine's folder of blobs, which outlasts its node.
struct BlobDisk {
    struct File {
        std::string data;
        bool flushed = false;
        std::uint64_t stamp = 0;
        Millis used_at{};
        mutable std::vector<Hash> chunks;  // of `data`, once they have been needed

        bool holds(const store::Blob& blob) const {
            if (data.size() != blob.size) return false;
            for (std::size_t at = chunks.size() * store::chunk_bytes; at < data.size();
                 at += store::chunk_bytes)
                chunks.push_back(hash_of(std::string_view(data).substr(at, store::chunk_bytes)));
            return chunks == blob.chunks;
        }
    };

    World& world;
    std::map<store::FileNumber, File> files;
    std::function<bool()> fails;  // asked before each use
    bool full = false;
    std::uint64_t writes = 0;
    bool lost_some = false;  // a flushed file has gone or changed since this was last cleared

    // Null unless there is a sound one.
    const File* flushed_copy(const store::Blob& blob) const {
        for (const auto& [number, file] : files) {
            if (file.flushed && file.holds(blob)) return &file;
        }
        return nullptr;
    }

    void changed(File& file) {
        lost_some = lost_some || file.flushed;
        file.stamp = ++writes;
        file.chunks.clear();
    }

    void corrupt(File& file) {
        ++file.data.at(world.below(file.data.size()));
        if (file.data.size() > 1 && world.chance(20)) file.data.resize(file.data.size() / 2);
        changed(file);
    }

    // A file that was not flushed is gone, or keeps its size with zeros in place of its end.
    void lose_power() {
        std::erase_if(files, [&](const auto& entry) { return !entry.second.flushed && world.chance(50); });
        for (auto& [number, file] : files) {
            if (file.flushed) continue;
            const auto kept = static_cast<std::ptrdiff_t>(world.below(file.data.size() + 1));
            std::fill(file.data.begin() + kept, file.data.end(), '\0');
            changed(file);
        }
    }
};

// One run of a node's use of it.
class MemoryBlobFiles final : public store::BlobFiles {
public:
    explicit MemoryBlobFiles(BlobDisk& disk) : disk_(disk) {}

    std::vector<store::FileNumber> list() override {
        std::vector<store::FileNumber> numbers;
        numbers.reserve(disk_.files.size());
        for (const auto& file : disk_.files) numbers.push_back(file.first);
        return numbers;
    }

    void write(store::FileNumber number, std::uint64_t offset, std::string_view data) override {
        may_fail();
        if (disk_.full) throw Error{"the pretend disk is full", "", "system"};
        BlobDisk::File& file = disk_.files[number];
        file.data.resize(std::max(file.data.size(), offset + data.size()));
        file.data.replace(offset, data.size(), data);
        file.used_at = disk_.world.now();
        disk_.changed(file);
        file.flushed = false;
    }

    std::string read(store::FileNumber number, std::uint64_t offset, std::size_t count) override {
        const std::string& data = existing(number).data;
        return data.substr(std::min(offset, data.size()), count);
    }

    void flush(const std::vector<store::FileNumber>& numbers) override {
        for (const store::FileNumber number : numbers) existing(number).flushed = true;
    }

    void remove(store::FileNumber number) override {
        if (const auto file = disk_.files.extract(number); file && file.mapped().flushed)
            disk_.lost_some = true;
    }

    std::uint64_t stamp(store::FileNumber number) override {
        const auto found = disk_.files.find(number);
        if (found == disk_.files.end()) return 0;
        found->second.used_at = disk_.world.now();
        return found->second.stamp;
    }

private:
    void may_fail() const {
        if (disk_.fails && disk_.fails()) throw Error{"the pretend disk failed", "", "system"};
    }

    BlobDisk::File& existing(store::FileNumber number) {
        may_fail();
        const auto found = disk_.files.find(number);
        if (found == disk_.files.end()) throw Error{"a blob's file is missing", "", "system"};
        found->second.used_at = disk_.world.now();
        return found->second;
    }

    BlobDisk& disk_;
};

}  // namespace grid::sim
