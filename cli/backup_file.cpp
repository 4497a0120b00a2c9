#include "cli/backup_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <ctime>
#include <filesystem>

#include "base/codec.hpp"
#include "base/flush.hpp"
#include "base/hash.hpp"

namespace grid::cli {
namespace {

// "grid backup, format 2, release 0.2.0, made 2026-01-31T12:00:00Z". Later formats keep this line.
constexpr std::string_view magic = "grid backup, format ";
constexpr const char* date_format = "%Y-%m-%dT%H:%M:%SZ";
constexpr std::size_t max_heading_bytes = 200;
constexpr std::size_t length_bytes = 4;

struct Record {
    Bytes page;
    std::optional<api::BackupSummary> summary;
    Bytes roster;
    GRID_FIELDS(page, summary, roster)
};

std::string chained(const std::string& checksum, std::string_view data) {
    return std::string(
        bytes_of(hash_of(checksum + std::string(bytes_of(hash_of(data))), "grid backup checksum")));
}

std::string heading_of(const BackupLabel& label) {
    const std::time_t time = label.time;
    std::tm utc{};
    std::array<char, 32> date{};
    std::strftime(date.data(), date.size(), date_format, gmtime_r(&time, &utc));
    return fmt::format("{}{}, release {}, made {}\n", magic, label.format, label.release, date.data());
}

std::string folder_for(const std::string& path) {
    struct stat there {};
    if (path.ends_with('/') || (lstat(path.c_str(), &there) == 0 && !S_ISREG(there.st_mode))) {
        throw Error{fmt::format("{} is a folder, link or device", path), "name a plain file for the backup"};
    }
    return std::filesystem::absolute(path).parent_path();
}

}  // namespace

NewBackupFile::NewBackupFile(const std::string& path)
    : path_(path),
      drafts_(folder_for(path)),
      draft_(drafts_.create(S_IRUSR | S_IWUSR)),
      label_{api::backup_format, GRID_VERSION, std::time(nullptr)} {
    const std::string heading = heading_of(label_);
    write_all(draft_.file, heading, path_);
    checksum_ = chained("", heading);
}

void NewBackupFile::add(const api::Backup::Reply& reply) {
    const std::string record = encode(Record{reply.page, reply.summary, reply.roster});
    checksum_ = chained(checksum_, record);
    std::string length;
    for (std::size_t byte = length_bytes; byte-- > 0;)
        length += static_cast<char>(record.size() >> (8 * byte));
    write_all(draft_.file, length + record + checksum_, path_);
    if (!reply.summary) return;
    label_.holds = *reply.summary;
    finish();
}

void NewBackupFile::finish() {
    if (fsync(draft_.file.get()) != 0 ||
        renameat(drafts_.folder().get(), draft_.name.c_str(), AT_FDCWD, path_.c_str()) != 0) {
        throw os_error("save " + path_);
    }
    flush_together({folder_for(path_)});
}

BackupFile::BackupFile(std::string path)
    : path_(std::move(path)), file_(open_file(path_, O_RDONLY | O_NONBLOCK)) {
    struct stat status {};
    if (fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode))
        throw Error{path_ + " is not a plain file", "name one that `grid pool backup` wrote"};
    each_page([](const Bytes& /*page*/, bool /*last*/) {});
}

std::string BackupFile::read_heading() {
    std::string heading = read_at(file_, 0, max_heading_bytes, path_);
    if (!heading.starts_with(magic))
        throw Error{path_ + " is not a backup of a pool", "name a file that `grid pool backup` wrote"};
    heading.resize(heading.find('\n') + 1);
    const auto words = split_list(heading, ", ");
    if (words.size() < 8) throw damaged(0);
    std::from_chars(words[3].data(), words[3].data() + words[3].size(), label_.format);
    label_.release = words[5];
    if (label_.format > api::backup_format) {
        throw Error{
            fmt::format("{} is in format {}, from grid {}; this is grid {}, which reads up to format {}",
                        path_, label_.format, label_.release, GRID_VERSION, api::backup_format),
            fmt::format("restore it with grid {} or later", label_.release)};
    }
    std::tm utc{};
    if (strptime(words[7].c_str(), date_format, &utc) == nullptr) throw damaged(0);
    label_.time = timegm(&utc);
    return heading;
}

void BackupFile::each_page(const std::function<void(Bytes, bool)>& take) {
    const std::string heading = read_heading();
    std::string checksum = chained("", heading);
    for (std::uint64_t offset = heading.size();;) {
        const std::uint64_t start = offset;
        std::size_t length = 0;
        for (const char byte : read_exactly(offset, length_bytes))
            length = length << 8U | static_cast<std::uint8_t>(byte);
        if (length > api::max_message_bytes) throw damaged(start);
        const std::string bytes = read_exactly(offset, length);
        checksum = chained(checksum, bytes);
        if (read_exactly(offset, checksum.size()) != checksum) throw damaged(start);
        auto record = decode<Record>(bytes);
        if (record.summary && !read_at(file_, offset, 1, path_).empty()) throw damaged(offset);
        take(std::move(record.page), record.summary.has_value());
        if (!record.summary) continue;
        label_.holds = *record.summary;
        roster_ = record.roster;
        return;
    }
}

std::string BackupFile::read_exactly(std::uint64_t& offset, std::size_t count) const {
    std::string data = read_at(file_, offset, count, path_);
    offset += data.size();
    if (data.size() == count) return data;
    throw Error{
        fmt::format("{} is truncated: it ends after {} bytes, before its last record does", path_, offset),
        "copy it again, or use another backup"};
}

Error BackupFile::damaged(std::uint64_t offset) const {
    return {fmt::format("{} is damaged: the part from byte {} on fails its check", path_, offset),
            "copy it again, or use another backup"};
}

}  // namespace grid::cli
