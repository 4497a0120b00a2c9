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
    };
    std::map<store::FileNumber, File> files;
    std::function<bool()> fails;  // asked before each use

    void use() const {
        if (fails && fails()) throw Error{"the pretend disk failed", "", "system"};
    }

    bool has_flushed(const store::Blob& blob) const {
        return std::ranges::any_of(files, [&](const auto& entry) {
            const std::string_view data = entry.second.data;
            return entry.second.flushed && data.size() == blob.size &&
                   hash_of(data.substr(0, store::chunk_bytes)) == blob.chunks.front();
        });
    }

    // A file that was not flushed is gone, or keeps its size with zeros in place of its end.
    void lose_power(World& world) {
        std::erase_if(files, [&](const auto& entry) { return !entry.second.flushed && world.chance(50); });
        for (auto& [number, file] : files) {
            if (file.flushed) continue;
            const auto kept = static_cast<std::ptrdiff_t>(world.below(file.data.size() + 1));
            std::fill(file.data.begin() + kept, file.data.end(), '\0');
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
        disk_.use();
        BlobDisk::File& file = disk_.files[number];
        file.data.resize(std::max(file.data.size(), offset + data.size()));
        file.data.replace(offset, data.size(), data);
        file.flushed = false;
    }

    std::string read(store::FileNumber number, std::uint64_t offset, std::size_t count) override {
        const std::string& data = existing(number).data;
        return data.substr(std::min(offset, data.size()), count);
    }

    void flush(const std::vector<store::FileNumber>& numbers) override {
        for (const store::FileNumber number : numbers) existing(number).flushed = true;
    }

    void remove(store::FileNumber number) override { disk_.files.erase(number); }

private:
    BlobDisk::File& existing(store::FileNumber number) {
        disk_.use();
        const auto found = disk_.files.find(number);
        if (found == disk_.files.end()) throw Error{"a blob's file is missing", "", "system"};
        return found->second;
    }

    BlobDisk& disk_;
};

}  // namespace grid::sim
