#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace grid::store {

// A blob's file is named by a number that is never used again, so a file that is being written, flushed
// or removed is never mistaken for another with the same content.
enum class FileNumber : std::uint64_t {};

// Keeps a file. When the last copy goes, the file goes to the trash.
using BlobHandle = std::shared_ptr<const FileNumber>;

// The files that hold blobs' content. Any thread may call; the virtual functions block and throw Error.
class BlobFiles {
public:
    virtual ~BlobFiles() = default;
    virtual std::vector<FileNumber> list() = 0;
    virtual void write(FileNumber file, std::uint64_t offset, std::string_view data) = 0;
    virtual std::string read(FileNumber file, std::uint64_t offset, std::size_t count) = 0;
    virtual void flush(const std::vector<FileNumber>& files) = 0;
    virtual void remove(FileNumber file) = 0;
    // Changes whenever the file is written to. Quick for a file that was just used; 0 if it is not there.
    virtual std::uint64_t stamp(FileNumber file) = 0;

    BlobHandle create() { return own(FileNumber{next_++}); }
    // At start-up, for each file that was there before.
    BlobHandle own(FileNumber file);
    std::vector<FileNumber> take_trash();

private:
    std::atomic<std::uint64_t> next_ = 1;
    std::mutex mutex_;
    std::vector<FileNumber> trash_;
};

// What blobs leave free on a disk of that size. The database shares it, and the node cannot work without
// that.
std::uint64_t disk_reserve(std::uint64_t capacity);

class DiskBlobFiles final : public BlobFiles {
public:
    explicit DiskBlobFiles(std::string folder);
    std::string path(FileNumber file) const;

    std::vector<FileNumber> list() override;
    void write(FileNumber file, std::uint64_t offset, std::string_view data) override;
    std::string read(FileNumber file, std::uint64_t offset, std::size_t count) override;
    void flush(const std::vector<FileNumber>& files) override;
    void remove(FileNumber file) override;
    std::uint64_t stamp(FileNumber file) override;

private:
    std::string folder_;
};

}  // namespace grid::store
