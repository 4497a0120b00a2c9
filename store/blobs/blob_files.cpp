#include "store/blobs/blob_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/flush.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "store/blobs/manifest.hpp"

namespace grid::store {

BlobHandle BlobFiles::own(FileNumber file) {
    if (static_cast<std::uint64_t>(file) >= next_) next_ = static_cast<std::uint64_t>(file) + 1;
    const auto discard = [this](const FileNumber* number) {
        const std::unique_ptr<const FileNumber> owned(number);
        const std::scoped_lock lock(mutex_);
        trash_.push_back(*number);
    };
    return {new FileNumber(file), discard};
}

std::vector<FileNumber> BlobFiles::take_trash() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(trash_, {});
}

std::uint64_t disk_reserve(std::uint64_t capacity) {
    return std::min<std::uint64_t>(capacity / 4, 128 * mib);
}

DiskBlobFiles::DiskBlobFiles(std::string folder) : folder_(std::move(folder)) {
    std::filesystem::create_directories(folder_);
}

std::string DiskBlobFiles::path(FileNumber file) const {
    return fmt::format("{}/{}", folder_, static_cast<std::uint64_t>(file));
}

std::vector<FileNumber> DiskBlobFiles::list() {
    std::vector<FileNumber> files;
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
        const std::string name = entry.path().filename();
        std::uint64_t number = 0;
        if (std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc{}) {
            files.push_back(FileNumber{number});
        }
    }
    return files;
}

void DiskBlobFiles::write(FileNumber file, std::uint64_t offset, std::string_view data) {
    const auto disk = std::filesystem::space(folder_);
    const std::uint64_t reserve = disk_reserve(disk.capacity);
    if (disk.available < reserve + data.size()) {
        throw Error{fmt::format("the disk of {} is full but for the {} that the log needs", folder_,
                                format_size(reserve)),
                    "free some space there", "system"};
    }
    // Open to all because a large one is mounted into jobs; the folder above keeps everyone else out.
    const Fd opened = open_file(path(file), O_WRONLY | O_CREAT, 0755);
    write_at(opened, offset, data, path(file));
    // The disk starts now, so the flush of a large file finds little left to do.
    if (data.size() == chunk_bytes)
        sync_file_range(opened.get(), static_cast<off_t>(offset), chunk_bytes, SYNC_FILE_RANGE_WRITE);
}

std::string DiskBlobFiles::read(FileNumber file, std::uint64_t offset, std::size_t count) {
    return read_at(open_file(path(file), O_RDONLY), offset, count, path(file));
}

void DiskBlobFiles::flush(const std::vector<FileNumber>& files) {
    std::vector<std::string> paths{folder_};
    for (const FileNumber file : files) paths.push_back(path(file));
    flush_together(paths);
}

void DiskBlobFiles::remove(FileNumber file) { unlink(path(file).c_str()); }

std::uint64_t DiskBlobFiles::stamp(FileNumber file) {
    struct stat status {};
    if (stat(path(file).c_str(), &status) != 0) return 0;
    return static_cast<std::uint64_t>(status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec +
                                      status.st_size);
}

}  // namespace grid::store
